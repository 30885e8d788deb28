//! The command with which a person resets a value that only the cluster holds.

use crate::model::{Json, Object};

pub fn reset(object: &Object, pointer: &str, running: &str) -> String {
    let quoted = |text: &str| {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@".contains(c));
        if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    let (name, namespace) = (quoted(object.name()), quoted(object.namespace()));
    let parameter = pointer.strip_suffix("/value").filter(|item| item.starts_with("/spec/source/helm/parameters/"));
    let resource = format!("{}.{}", object.kind().to_lowercase(), object.group());
    let resource = quoted(resource.trim_end_matches('.'));
    if let Some(parameter) = parameter.map(|item| object.at(item)) {
        let flag = if parameter.flag("/forceString") { "--helm-set-string" } else { "--helm-set" };
        let setting = format!("{}={running}", parameter.text("/name").unwrap_or_default());
        format!("argocd app set {namespace}/{name} {flag} {}", quoted(&setting))
    } else if running.contains(char::is_whitespace) || running.len() > 200 {
        format!("kubectl -n {namespace} edit {resource} {name}")
    } else {
        let patch = serde_json::json!([{"op": "replace", "path": pointer, "value": running}]);
        format!("kubectl -n {namespace} patch {resource} {name} --type json -p {}", quoted(&patch.to_string()))
    }
}

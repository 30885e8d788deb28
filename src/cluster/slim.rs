//! Keeps of each object only what trueup reads. A fleet's worth of whole objects would not fit in memory.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::detect;
use crate::model::{Json, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// Enough to know a healthy workload, and which repositories an app names.
    Outline,
    /// All that detection, tracing and proof read.
    Detail,
}

/// The kinds whose owner trueup may look for.
const TRACED: [&str; 10] = [
    "Rollout",
    "Canary",
    "Deployment",
    "DaemonSet",
    "StatefulSet",
    "ReplicaSet",
    "PodTemplate",
    "CronJob",
    "ConfigMap",
    "HelmChart",
];
const APPS: [&str; 8] = [
    "Application",
    "ApplicationSet",
    "Kustomization",
    "HelmRelease",
    "GitRepository",
    "HelmRepository",
    "OCIRepository",
    "ArtifactGenerator",
];

pub fn slim(kind: Kind, raw: &RawValue, keep: Keep) -> serde_json::Result<Value> {
    if kind == Kind::ROLLOUT
        && keep == Keep::Outline
        && let Some(outline) = healthy_rollout(raw)
    {
        return Ok(outline);
    }
    let mut value: Value = serde_json::from_str(raw.get())?;
    remove(&mut value, "/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]);
    match kind {
        Kind::ROLLOUT => keep_writers(&mut value, "f:status", "f:abort"),
        Kind::DEPLOYMENT | Kind::DAEMON_SET => keep_writers(&mut value, "f:spec", "f:template"),
        Kind::CONFIG_MAP => keep_writers(&mut value, "f:data", ""),
        _ => remove(&mut value, "/metadata", &["managedFields"]),
    }
    // HelmReleases are listed as workloads, before it is known whether the pass has anything to trace.
    let traced = keep == Keep::Detail || kind == Kind::HELM_RELEASE;
    let wanted = |kind: &str| APPS.contains(&kind) || (traced && TRACED.contains(&kind));
    match kind {
        Kind::APPLICATION => {
            let always = ["resources", "controllerNamespace", "sourceType", "sourceTypes"];
            let detail = ["sync", "history", "operationState", "sourceHydrator", "conditions", "reconciledAt"];
            retain(&mut value, "/status", |key| {
                always.contains(&key) || (keep == Keep::Detail && detail.contains(&key))
            });
            retain(&mut value, "/status/operationState", |key| matches!(key, "phase" | "message" | "syncResult"));
            retain(&mut value, "/status/operationState/syncResult", |key| key.starts_with("revision"));
            filter(&mut value, "/status/resources", |resource| resource.text("/kind").is_some_and(wanted));
        }
        Kind::KUSTOMIZATION | Kind::HELM_RELEASE => filter(&mut value, "/status/inventory/entries", |entry| {
            entry.text("/id").and_then(|id| id.rsplit('_').next()).is_some_and(wanted)
        }),
        Kind::APPLICATION_SET => retain(&mut value, "", |key| key != "status"),
        Kind::CANARY if keep == Keep::Outline && !matches!(value.text("/status/phase"), Some("Failed" | "Waiting")) => {
            retain(&mut value, "", |key| key != "spec");
        }
        // A provider's settings can hold literal credentials, and `trueup snapshot` prints what is kept.
        Kind::ANALYSIS_RUN => {
            let hosts: Vec<_> =
                value.items("/spec/metrics").iter().map(|metric| detect::web_host(&value, metric)).collect();
            let metrics = value.pointer_mut("/spec/metrics").and_then(Value::as_array_mut).into_iter().flatten();
            for (metric, host) in metrics.zip(hosts) {
                let providers = metric.get_mut("provider").and_then(Value::as_object_mut).into_iter().flatten();
                providers.for_each(|(_, settings)| retain(settings, "", |key| matches!(key, "query" | "queries")));
                if let Some(host) = host {
                    metric["provider"]["web"]["url"] = format!("http://{host}").into();
                }
            }
            let metrics = value.at("/spec/metrics").to_string();
            filter(&mut value, "/spec/args", |argument| {
                argument.text("/name").is_some_and(|name| metrics.contains(&format!("args.{name}")))
            });
        }
        Kind::EXPERIMENT => retain(&mut value, "", |key| key != "spec"),
        _ => {}
    }
    Ok(value)
}

/// Nearly every Rollout is healthy, and is then never parsed in full.
fn healthy_rollout(raw: &RawValue) -> Option<Value> {
    #[derive(Deserialize)]
    struct Rollout<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
        status: Status<'a>,
    }
    #[derive(Deserialize)]
    struct Metadata<'a> {
        name: &'a str,
        namespace: &'a str,
        uid: &'a str,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status<'a> {
        phase: &'a str,
        #[serde(default)]
        abort: bool,
        current_pod_hash: Option<&'a str>,
    }
    let Rollout { metadata, status } = serde_json::from_str(raw.get()).ok()?;
    (status.phase == "Healthy" && !status.abort).then(|| {
        json!({
            "metadata": {"name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid},
            "status": {"phase": status.phase, "currentPodHash": status.current_pod_hash},
        })
    })
}

/// Reduces `managedFields` to who last wrote one field, and when.
fn keep_writers(value: &mut Value, parent: &str, field: &str) {
    let (pointer, fields) = match field {
        "" => (format!("/fieldsV1/{parent}"), json!({parent: {}})),
        _ => (format!("/fieldsV1/{parent}/{field}"), json!({parent: {field: {}}})),
    };
    let Some(entries) = value.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut) else { return };
    entries.retain(|entry| entry.at(&pointer).is_object());
    entries.iter_mut().for_each(|entry| entry["fieldsV1"] = fields.clone());
}

fn retain(value: &mut Value, pointer: &str, wanted: impl Fn(&str) -> bool) {
    if let Some(map) = value.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| wanted(key));
    }
}

fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
    retain(value, pointer, |key| !keys.contains(&key));
}

fn filter(value: &mut Value, pointer: &str, wanted: impl Fn(&Value) -> bool) {
    if let Some(items) = value.pointer_mut(pointer).and_then(Value::as_array_mut) {
        items.retain(wanted);
        items.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slimmed(kind: Kind, value: &Value, keep: Keep) -> Value {
        slim(kind, &serde_json::value::to_raw_value(value).unwrap(), keep).unwrap()
    }

    #[test]
    fn a_web_metric_keeps_only_the_host_that_it_calls() {
        let web =
            json!({"url": "https://me:hunter2@{{args.to}}/a?key={{args.key}}", "headers": [{"value": "hunter2"}]});
        let args = json!([{"name": "to", "value": "cart-canary:8443"}, {"name": "key", "value": "hunter2"}]);
        let run = json!({"spec": {"args": args, "metrics": [{"provider": {"web": web}}]}});
        let kept = json!({"spec": {"args": [], "metrics": [{"provider": {"web": {"url": "http://cart-canary"}}}]}});
        assert_eq!(slimmed(Kind::ANALYSIS_RUN, &run, Keep::Detail), kept);
    }

    #[test]
    fn a_helm_release_always_lists_its_workloads() {
        let entries = json!([{"id": "shop_cart_apps_Deployment"}, {"id": "shop_cart__Service"}]);
        let kept = slimmed(Kind::HELM_RELEASE, &json!({"status": {"inventory": {"entries": entries}}}), Keep::Outline);
        assert_eq!(kept.items("/status/inventory/entries"), [entries[0].clone()]);
    }

    #[test]
    fn an_application_keeps_its_history_only_when_there_is_something_to_trace() {
        let [child, rollout, service] = ["Application", "Rollout", "Service"].map(|kind| json!({"kind": kind}));
        let app = json!({"status": {
            "resources": [child, rollout, service], "history": [{"revision": "a"}], "summary": {},
            "operationState": {"syncResult": {"revision": "b", "resources": [service]}},
        }});
        assert_eq!(slimmed(Kind::APPLICATION, &app, Keep::Outline), json!({"status": {"resources": [child]}}));
        let detail = json!({"status": {
            "resources": [child, rollout], "history": [{"revision": "a"}], "operationState": {"syncResult": {"revision": "b"}},
        }});
        assert_eq!(slimmed(Kind::APPLICATION, &app, Keep::Detail), detail);
    }
}

//! Whole manifests, fit to print.

use serde_json::Value;

use crate::model::{HIDDEN, Object, Secrets, names_a_secret};

/// Without the data of Secrets, wherever else it stands too, and without what any other output would hide.
pub fn hide_secrets(objects: &[Object]) -> Vec<Value> {
    let mut secrets = Secrets::default();
    secrets.learn(objects);
    for object in objects {
        [object.name(), object.namespace(), object.kind()].into_iter().for_each(|public| secrets.except(public));
    }
    let shown = |object: &Object| {
        let mut value = hide(object.value(), "", &secrets);
        for side in ["data", "stringData"].into_iter().filter(|_| object.kind() == "Secret") {
            match value.get_mut(side) {
                Some(Value::Object(data)) => data.values_mut().for_each(|entry| *entry = HIDDEN.into()),
                Some(Value::Null) | None => {}
                Some(other) => *other = HIDDEN.into(),
            }
        }
        value
    };
    objects.iter().map(shown).collect()
}

/// `name` is the value's key, or for `value` the `name` beside it.
fn hide(value: &Value, name: &str, secrets: &Secrets) -> Value {
    match value {
        Value::String(text) if !text.is_empty() && names_a_secret(name) => HIDDEN.into(),
        Value::Number(_) if names_a_secret(name) => HIDDEN.into(),
        Value::String(text) => secrets.in_settings(text).all().into(),
        Value::Array(items) => {
            let flags = [None].into_iter().chain(items.iter().map(Value::as_str));
            let flags = flags.map(|before| before.filter(|it| it.starts_with('-') && !it.contains('=')).unwrap_or(""));
            items.iter().zip(flags).map(|(item, flag)| hide(item, flag.trim_start_matches('-'), secrets)).collect()
        }
        Value::Object(fields) => {
            let name_of = |key| if key == "value" { value["name"].as_str().unwrap_or(key) } else { key };
            fields.iter().map(|(key, field)| (key.clone(), hide(field, name_of(key.as_str()), secrets))).collect()
        }
        other => other.clone(),
    }
}

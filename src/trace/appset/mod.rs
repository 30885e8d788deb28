//! An ApplicationSet, expanded into its Applications.

mod generators;
mod git;
mod helm;
mod template;

use serde_json::{Value, json};

use self::generators::{Generated, Generators};
use self::template::Engine;
use super::output::merge;
use super::plan::{Plan, Source};
use super::read::{Reader, document};
use super::{Context, Renderer};
use crate::model::{Json, Kind, Object, Refusal};

#[derive(Debug, Clone)]
pub struct Expansion {
    set: Object,
    generated: Vec<Generated>,
}

pub fn plan(set: &Object, context: &Context) -> Result<Plan, Refusal> {
    let reader = Reader::default();
    let generated = Generators { set, context, reader: &reader, engine: Engine::of(set) }.all()?;
    Ok(Plan {
        app: set.reference(),
        sources: vec![Source::Applications(Expansion { set: set.clone(), generated })],
        namespace: set.namespace().into(),
        metadata: Value::Null,
        opaque: reader.into_opaque(),
    })
}

impl Expansion {
    pub fn render(&self, renderer: &dyn Renderer) -> Result<Vec<Object>, Refusal> {
        let template = |generated: &Generated| {
            let mut template = self.set.at("/spec/template").clone();
            lay_over(&mut template, &generated.template);
            json!([template, self.set.at("/spec/templatePatch")])
        };
        let work: Vec<_> =
            self.generated.iter().map(|generated| (template(generated), &generated.parameters)).collect();
        Engine::of(&self.set).fill_all(&work, renderer)?.iter().map(|filled| self.application(filled)).collect()
    }

    fn application(&self, filled: &Value) -> Result<Object, Refusal> {
        let mut app = json!({"metadata": filled[0]["metadata"], "spec": filled[0]["spec"]});
        if let patch @ Value::Object(_) = document("templatePatch", filled.text("/1").unwrap_or("").as_bytes())? {
            json_patch::merge(&mut app, &patch);
        }
        let kind = Kind::APPLICATION;
        let fixed = json!({
            "apiVersion": format!("{}/{}", kind.group, kind.version),
            "kind": kind.name,
            "metadata": {"namespace": self.set.namespace()},
            "spec": {"project": filled[0]["spec"]["project"]},
        });
        merge(&mut app, &fixed);
        Ok(Object::new(app))
    }
}

/// What a generator's own template sets beats the set's. Its schema makes people write empty fields, which do not.
fn lay_over(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(key, value)| lay_over(base.entry(key).or_insert(Value::Null), value));
        }
        (_, over) if over.is_null() || over == "" || over.as_array().is_some_and(Vec::is_empty) => {}
        (base, over) => *base = over.clone(),
    }
}

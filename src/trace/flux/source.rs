//! The objects that a Flux app refers to.

use serde_json::{Map, Value};

use crate::model::text::code;
use crate::model::{Code, Files, Json, Kind, Object, ObjectRef, Refusal, Revision};
use crate::trace::Context;
use crate::trace::failure::unsupported;
use crate::trace::read::{Reader, repository, scalar};

/// The source and the ConfigMaps of a Kustomization, a HelmRelease or a HelmChart.
pub fn references(app: &Object) -> Vec<ObjectRef> {
    let inputs = app.items("/spec/valuesFrom").iter().chain(app.items("/spec/postBuild/substituteFrom"));
    let maps = inputs.filter(|input| input["kind"] == Kind::CONFIG_MAP.name);
    maps.map(|map| ObjectRef::new(Kind::CONFIG_MAP, app.namespace(), &scalar(&map["name"])))
        .chain(source_of(app))
        .collect()
}

fn source_of(app: &Object) -> Option<ObjectRef> {
    let written = ["/spec/chartRef", "/spec/chart/spec/sourceRef", "/spec/sourceRef"].map(|pointer| app.at(pointer));
    let written = written.into_iter().find(|reference| reference.is_object())?;
    Some(ObjectRef {
        group: Kind::GIT_REPOSITORY.group.into(),
        kind: scalar(&written["kind"]),
        namespace: written.text("/namespace").unwrap_or(app.namespace()).into(),
        name: scalar(&written["name"]),
    })
}

/// The app's source, which must be of one of these kinds.
pub fn find(app: &Object, kinds: &[Kind], context: &Context) -> Result<Object, Refusal> {
    match source_of(app) {
        Some(source) if kinds.iter().any(|kind| source.is(*kind)) => {
            (context.lookup)(&source)?.ok_or_else(|| absent(app, &source))
        }
        Some(source) => {
            Err(unsupported(format!("{} comes from {}, which is not git", code(app.reference()), code(source))))
        }
        None => Err(unsupported(format!("{} names no source", code(app.reference())))),
    }
}

pub fn open<'a>(source: &Object, context: &Context<'a>) -> Result<Files<'a>, Refusal> {
    let part = |key| source.at("/spec/ref")[key].as_str().filter(|text| !text.is_empty()).map(String::from);
    let named = |name: String| match (name.strip_prefix("refs/heads/"), name.strip_prefix("refs/tags/")) {
        (Some(branch), _) => Revision::Branch(branch.into()),
        (_, Some(tag)) => Revision::Tag(tag.into()),
        _ => Revision::Any(name),
    };
    let revision = (part("commit").map(Revision::Commit))
        .or(part("name").map(named))
        .or(part("semver").map(Revision::Semver))
        .or(part("tag").map(Revision::Tag))
        .unwrap_or_else(|| Revision::Branch(part("branch").unwrap_or("master".into())));
    context.workspace.open(&repository(source.at("/spec/url"))?, &revision)
}

/// The data of an entry of `valuesFrom` or `substituteFrom`. None for a Secret, and for what is absent and optional.
pub fn data(
    reader: &Reader,
    app: &Object,
    entry: &Value,
    context: &Context,
) -> Result<Option<Map<String, Value>>, Refusal> {
    let reference = ObjectRef::new(Kind::CONFIG_MAP, app.namespace(), &scalar(&entry["name"]));
    if entry["kind"] != Kind::CONFIG_MAP.name {
        reader.hide(ObjectRef { kind: "Secret".into(), ..reference }.to_string());
        return Ok(None);
    }
    match (context.lookup)(&reference)? {
        Some(map) => {
            reader.hide_if_encrypted(&reference.to_string(), map.at("/data").to_string().as_bytes());
            Ok(Some(map.at("/data").as_object().cloned().unwrap_or_default()))
        }
        None if entry.flag("/optional") => Ok(None),
        None => Err(absent(app, &reference)),
    }
}

fn absent(app: &Object, reference: &ObjectRef) -> Refusal {
    Refusal::new(
        Code::MissingEvidence,
        format!("{} refers to {}, which was not found", code(app.reference()), code(reference)),
        "Let trueup read that object, or include it in the snapshot.",
    )
}

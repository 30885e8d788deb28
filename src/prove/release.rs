//! What names a version of a HelmRelease: its values and its chart.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::scene::{Render, Scene};
use crate::manifest::Fields;
use crate::model::{Json, Kind, Place, Refusal, join, relative};
use crate::trace::{self, Layout};
use crate::yaml;

pub fn values(scene: &Scene, render: &Render) -> Result<Value, Refusal> {
    scene.in_context(render, |context| trace::flux::values(&render.app, context))
}

/// The directory of the app's chart, when that is in git.
pub fn git_chart(render: &Render) -> Option<Place> {
    render.plan.layouts().into_iter().find_map(|layout| match layout {
        Layout::Helm { chart, .. } => chart,
        _ => None,
    })
}

/// As git declares it, so perhaps a range.
pub fn chart_version(scene: &Scene, render: &Render) -> Result<String, Refusal> {
    if let Some(chart) = git_chart(render) {
        let file = Place { path: join(&chart.path, "Chart.yaml")?, ..chart };
        let content = scene.read(render, &file)?.unwrap_or_default();
        let roots = yaml::decode(&content).and_then(|text| yaml::parse(&text)).unwrap_or_default();
        return Ok(roots.first().and_then(|root| root.text(&["version"])).unwrap_or_default().into());
    }
    let referenced = render.lookups.iter().find_map(|source| match source {
        _ if source.is(Kind::OCI_REPOSITORY) => source.text("/spec/ref/semver").or(source.text("/spec/ref/tag")),
        _ if source.is(Kind::HELM_CHART) => source.text("/spec/version"),
        _ => None,
    });
    Ok(render.app.text("/spec/chart/spec/version").or(referenced).unwrap_or("*").into())
}

pub fn version_field(version: &str) -> Fields {
    Fields::of(&json!({"chart version": version}))
}

pub fn chart_files(scene: &Scene, render: &Render) -> Result<Fields, Refusal> {
    let mut digests = serde_json::Map::new();
    if let Some(chart) = git_chart(render) {
        for file in render.inputs.files.iter().filter(|file| relative(&file.path, &chart.path).is_some()) {
            let digest = Sha256::digest(scene.read(render, file)?.unwrap_or_default());
            digests.insert(file.path.clone(), hex::encode(digest).into());
        }
    }
    Ok(Fields::of(&digests.into()))
}

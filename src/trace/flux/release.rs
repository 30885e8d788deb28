//! A HelmRelease: its chart, its release name and its post-renderers.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{source, values};
use crate::model::{Json, Kind, Object, Refusal, join};
use crate::trace::helm::{Chart, Input, Options, Release, remote_chart};
use crate::trace::plan::{Plan, Source};
use crate::trace::read::{Reader, scalar, strings};
use crate::trace::{Context, Renderer, kustomize};

pub fn plan(app: &Object, context: &Context) -> Result<Plan, Refusal> {
    let reader = Reader::default();
    let namespace = app.text("/spec/targetNamespace").unwrap_or(app.namespace());
    let mut options = Options {
        values: Input::inline(&values::merged(&reader, app, context)?).into_iter().collect(),
        include_crds: app.text("/spec/install/crds") != Some("Skip"),
        skip_tests: true,
        ..Options::new(&release_name(app), namespace, &Value::Null, context.config)
    };
    let chart = chart(&reader, app, &mut options, context)?;
    let steps = app.items("/spec/postRenderers").iter().map(|step| step["kustomize"].clone()).collect();
    Ok(Plan {
        app: app.reference(),
        sources: vec![Source::Helm(Release { chart, options }, steps)],
        namespace: namespace.into(),
        metadata: app.at("/spec/commonMetadata").clone(),
        opaque: reader.into_opaque(),
    })
}

fn release_name(app: &Object) -> String {
    const LONGEST: usize = 53;
    let name = match (app.text("/spec/releaseName"), app.text("/spec/targetNamespace")) {
        (Some(name), _) => name.to_owned(),
        (None, Some(target)) => format!("{target}-{}", app.name()),
        (None, None) => app.name().to_owned(),
    };
    match name.get(..40) {
        Some(start) if name.len() > LONGEST => format!("{start}-{}", hex::encode(&Sha256::digest(&name)[..6])),
        _ => name,
    }
}

/// `holder` is the HelmRelease, or the HelmChart that it refers to.
fn chart(reader: &Reader, holder: &Object, options: &mut Options, context: &Context) -> Result<Chart, Refusal> {
    let kinds = [Kind::GIT_REPOSITORY, Kind::HELM_REPOSITORY, Kind::OCI_REPOSITORY, Kind::HELM_CHART];
    let (spec, kinds) = match holder.is(Kind::HELM_CHART) {
        true => (holder.at("/spec"), &kinds[..2]),
        false => (holder.at("/spec/chart/spec"), &kinds[..]),
    };
    let source = source::find(holder, kinds, context)?;
    if source.is(Kind::HELM_CHART) {
        return chart(reader, &source, options, context);
    }
    let (name, optional) = (scalar(&spec["chart"]), spec.flag("/ignoreMissingValuesFiles"));
    let value_files = strings(&spec["valuesFiles"]).chain(spec.text("/valuesFile"));
    let value_files = value_files.map(|path| join("", path)).collect::<Result<Vec<_>, _>>()?;
    if source.is(Kind::GIT_REPOSITORY) {
        let files = source::open(&source, context)?;
        for path in value_files {
            options.defaults.extend(Input::read(reader, &files, &path, optional)?);
        }
        return Chart::read(reader, &files, &join("", &name)?, options);
    }
    options.defaults.extend(value_files.into_iter().map(|path| Input::Packaged { path, optional }));
    let version = match source.is(Kind::OCI_REPOSITORY) {
        true => ["digest", "semver", "tag"]
            .iter()
            .find_map(|key| source.text(&format!("/spec/ref/{key}")))
            .unwrap_or("latest")
            .into(),
        false => scalar(&spec["version"]),
    };
    remote_chart(&scalar(source.at("/spec/url")), &name, &version, source.flag("/spec/insecure")).map(Chart::Remote)
}

/// Hooks pass by untouched.
pub fn post_render(objects: Vec<Object>, steps: &[Value], renderer: &dyn Renderer) -> Result<Vec<Object>, Refusal> {
    let (hooks, mut objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| object.annotation("helm.sh/hook").is_some());
    for step in steps {
        let job = kustomize::transform(&objects, step.items("/patches"), step.items("/images"));
        objects = renderer.run(&job)?.objects()?;
    }
    objects.extend(hooks);
    Ok(objects)
}

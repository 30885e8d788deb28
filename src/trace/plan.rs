//! An app with all its files read, ready to render.

use std::sync::Arc;

use serde_json::Value;

use super::failure::invalid_yaml;
use super::output::{self, field, merge};
use super::{Download, Job, Output, Renderer, appset, flux, helm, kustomize};
use crate::model::text::code;
use crate::model::{Bytes, Code, Object, ObjectRef, Place, Refusal};
use crate::yaml;

/// Where one source of an app keeps its settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Layout {
    /// Plain manifests, or a Flux Kustomization without a kustomization file.
    Directory {
        directory: Place,
    },
    Kustomize {
        file: Place,
    },
    /// `chart` is the directory of a chart in git; `values` are the app's value files in rising precedence.
    Helm {
        chart: Option<Place>,
        values: Vec<Place>,
    },
    Command {
        directory: Place,
    },
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub(super) app: ObjectRef,
    pub(super) sources: Vec<Source>,
    /// For objects that name none.
    pub(super) namespace: String,
    /// Flux's `commonMetadata`.
    pub(super) metadata: Value,
    pub(super) opaque: Vec<String>,
}

#[derive(Debug, Clone)]
pub(super) enum Source {
    Directory(Place, Vec<Object>),
    Kustomize(kustomize::Build, Option<flux::Variables>),
    Helm(helm::Release, flux::PostRenderers),
    Command(Place, Job),
    Applications(appset::Expansion),
    Broken(Refusal),
}

impl Plan {
    /// For an app whose files could not all be read.
    pub fn broken(app: &Object, refusal: Refusal) -> Self {
        let sources = vec![Source::Broken(refusal)];
        Self { app: app.reference(), sources, namespace: String::new(), metadata: Value::Null, opaque: Vec::new() }
    }

    /// What the GitOps controller would apply. For an ApplicationSet, its Applications.
    pub fn render(&self, renderer: &dyn Renderer) -> Result<Vec<Object>, Refusal> {
        let mut objects = Vec::new();
        for source in &self.sources {
            let rendered = source.render(renderer).map_err(|refusal| Refusal {
                reason: format!("{} does not render: {}", code(&self.app), refusal.reason),
                ..refusal
            });
            objects.extend(rendered?);
        }
        if self.metadata.is_object() {
            objects.iter_mut().for_each(|object| merge(field(object.value_mut(), "metadata"), &self.metadata));
        }
        Ok(output::settle(objects, &self.namespace))
    }

    /// Renders past the cache, so that fields which are random or follow the clock differ.
    pub fn render_again(&self, renderer: &dyn Renderer) -> Result<Vec<Object>, Refusal> {
        self.render(&Afresh(renderer))
    }

    /// Whether two renders can differ at all.
    pub fn may_vary(&self) -> bool {
        self.sources.iter().any(|source| match source {
            Source::Directory(..) | Source::Applications(_) | Source::Broken(_) => false,
            Source::Kustomize(build, _) => build.releases().any(helm::Release::may_vary),
            Source::Helm(release, _) => release.may_vary(),
            Source::Command(..) => true,
        })
    }

    /// One for each source that renders something; none for an ApplicationSet.
    pub fn layouts(&self) -> Vec<Layout> {
        let layout = |source: &Source| match source {
            Source::Directory(directory, _) => Some(Layout::Directory { directory: directory.clone() }),
            Source::Kustomize(build, _) => Some(build.layout.clone()),
            Source::Helm(release, _) => Some(release.layout()),
            Source::Command(directory, _) => Some(Layout::Command { directory: directory.clone() }),
            Source::Applications(_) | Source::Broken(_) => None,
        };
        self.sources.iter().filter_map(layout).collect()
    }

    /// The Secrets and SOPS files whose values feed the render and could not be read.
    pub fn opaque(&self) -> Vec<String> {
        self.opaque.clone()
    }
}

impl Source {
    fn render(&self, renderer: &dyn Renderer) -> Result<Vec<Object>, Refusal> {
        match self {
            Source::Directory(_, objects) => Ok(objects.clone()),
            Source::Kustomize(build, None) => build.run(renderer)?.objects(),
            Source::Kustomize(build, Some(variables)) => variables.apply(&build.run(renderer)?.text),
            Source::Helm(release, steps) => steps.apply(release.run(renderer)?.objects()?, renderer),
            Source::Command(_, job) => renderer.run(job)?.objects(),
            Source::Applications(expansion) => expansion.render(renderer),
            Source::Broken(refusal) => Err(refusal.clone()),
        }
    }
}

/// Tools seldom say which file is broken, and where. If one is, that replaces their message.
pub(super) fn diagnose<'a>(refusal: Refusal, inputs: impl IntoIterator<Item = (&'a str, &'a Bytes)>) -> Refusal {
    if refusal.code != Code::RenderFailed {
        return refusal;
    }
    let mut errors = inputs.into_iter().filter_map(|(path, content)| Some((path, yaml::documents(content).err()?)));
    errors.next().map_or(refusal, |(path, error)| invalid_yaml(path, &error))
}

struct Afresh<'a>(&'a dyn Renderer);

impl Renderer for Afresh<'_> {
    fn run(&self, job: &Job) -> Result<Arc<Output>, Refusal> {
        self.0.run_again(job)
    }

    fn run_again(&self, job: &Job) -> Result<Arc<Output>, Refusal> {
        self.0.run_again(job)
    }

    fn download(&self, download: &Download) -> Result<Bytes, Refusal> {
        self.0.download(download)
    }
}

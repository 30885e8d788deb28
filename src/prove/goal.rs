//! What a revert must bring back, and how to read it out of a render.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};

use super::release;
use super::scene::{Render, Scene, not_rendered};
use crate::manifest::{Fields, Path};
use crate::model::{Json, Object, ObjectRef, Refusal};

#[derive(Debug, Clone)]
pub struct Goal {
    /// The live app that renders the workload.
    pub app: Object,
    /// The object whose declaration changed.
    pub subject: ObjectRef,
    pub aspects: Vec<Aspect>,
}

/// One thing that differs between what is running and what failed.
#[derive(Debug, Clone)]
pub struct Aspect {
    pub object: ObjectRef,
    pub part: Part,
    pub running: Fields,
    pub failed: Fields,
    /// Fields that are no evidence either way.
    pub ignored: BTreeSet<Path>,
    /// Images of containers that got the failed one after the release.
    pub copies: BTreeSet<Path>,
    /// Lists whose items go by their content.
    pub by_content: BTreeSet<Path>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Template,
    /// A ConfigMap's data.
    Data,
    /// A HelmRelease's merged values.
    Values,
    ChartVersion,
    /// A digest of each file of a chart in git.
    ChartFiles,
}

impl Part {
    pub fn of(self, object: &Object) -> Fields {
        match self {
            Part::Template => Fields::of_template(object.at(object.template_pointer())),
            _ => data(object.value()),
        }
    }
}

pub fn data(config_map: &Value) -> Fields {
    let side = |key: &str| config_map[key].as_object().cloned().unwrap_or_default();
    Fields::of(&json!(side("data").into_iter().chain(side("binaryData")).collect::<Value>()))
}

impl Aspect {
    pub fn new(object: ObjectRef, part: Part, running: Fields, failed: Fields) -> Self {
        let [ignored, copies, by_content] = Default::default();
        Self { object, part, running, failed, ignored, copies, by_content }
    }

    pub fn delta(&self) -> BTreeSet<Path> {
        &self.running.differences(&self.failed) - &self.ignored
    }
}

impl Goal {
    /// Each aspect as `scene` renders it.
    pub fn observe(&self, scene: &Scene) -> Result<Vec<Fields>, Refusal> {
        self.aspects.iter().map(|aspect| self.read(aspect, scene)).collect()
    }

    /// The app that renders an aspect. A ConfigMap may come from another app than its workload.
    pub fn render(&self, aspect: &Aspect, scene: &Scene) -> Result<Rc<Render>, Refusal> {
        let own = scene.render(&self.app)?;
        if aspect.part == Part::Data
            && own.find(&scene.world, &aspect.object)?.is_none()
            && let Some(live) = scene.world.cluster.get(&aspect.object)
            && let Some((_, other)) = scene.declared(live)?
        {
            return Ok(other);
        }
        Ok(own)
    }

    /// The apps that render the aspects, the workload's own first.
    pub fn renders(&self, scene: &Scene) -> Result<Vec<Rc<Render>>, Refusal> {
        let mut renders = vec![scene.render(&self.app)?];
        for aspect in &self.aspects {
            let render = self.render(aspect, scene)?;
            if !renders.iter().any(|known| Rc::ptr_eq(known, &render)) {
                renders.push(render);
            }
        }
        Ok(renders)
    }

    /// Those apps and all that they rest on.
    pub fn lineage(&self, scene: &Scene) -> Result<Vec<Rc<Render>>, Refusal> {
        let mut all: Vec<_> = self.renders(scene)?.iter().flat_map(Render::lineage).collect();
        let mut seen = BTreeSet::new();
        all.retain(|render| seen.insert(render.app.reference()));
        Ok(all)
    }

    fn read(&self, aspect: &Aspect, scene: &Scene) -> Result<Fields, Refusal> {
        let render = self.render(aspect, scene)?;
        match aspect.part {
            Part::Template | Part::Data => {
                let object = render.find(&scene.world, &aspect.object)?;
                let mut fields = aspect.part.of(object.ok_or_else(|| not_rendered(&self.app, &aspect.object))?);
                aspect.by_content.iter().for_each(|list| fields.name_by_content(list));
                Ok(fields)
            }
            Part::Values => Ok(Fields::of(&release::values(scene, &render)?)),
            Part::ChartVersion => Ok(release::version_field(&release::chart_version(scene, &render)?)),
            Part::ChartFiles => release::chart_files(scene, &render),
        }
    }
}

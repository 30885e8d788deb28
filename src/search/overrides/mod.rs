//! When the line to revert is shared: the same effect, from a file that only the failed environment reads.

mod helm;
mod kustomize;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::change::{Change, File, Operation};
use crate::manifest::Path;
use crate::model::{Json, Object, Place, Refusal, file_name, parent};
use crate::prove::{Render, Scene, Target};
use crate::trace::Layout;
use crate::yaml::{self, Step};

/// One app on the way to the workload, without the shared edit and with it.
struct Site<'a> {
    head: &'a Scene<'a>,
    shared: &'a Scene<'a>,
    target: &'a Target,
    /// The files that others read.
    taken: &'a BTreeSet<Place>,
    before: &'a Render,
    after: &'a Render,
}

/// Sets of changes to try in turn, the most natural first. `shared` is HEAD with the shared edit.
pub fn propose<'a>(
    head: &'a Scene<'a>,
    shared: &'a Scene<'a>,
    target: &Target,
    taken: &BTreeSet<Place>,
) -> Result<Vec<Vec<Change>>, Refusal> {
    let mut attempts = Vec::new();
    let lineage = target.goal.lineage(head)?;
    let wanted = |object: &Object| {
        let reference = object.reference();
        let mut aspects = target.goal.aspects.iter().map(|aspect| &aspect.object);
        aspects.any(|o| o.is_namesake(&reference))
            || lineage.iter().any(|r| r.app.reference() == reference || r.lookups.contains(object))
    };
    for (before, after) in lineage.iter().zip(target.goal.lineage(shared)?) {
        let site = Site { head, shared, target, taken, before, after: &after };
        for layout in before.plan.layouts() {
            match layout {
                Layout::Kustomize { file } => attempts.extend(kustomize::propose(&site, Some(&file), &wanted)?),
                Layout::Directory { .. } => attempts.extend(kustomize::propose(&site, None, &wanted)?),
                Layout::Helm { values, .. } => attempts.extend(helm::propose(&site, &values)?),
                Layout::Command { .. } => {}
            }
        }
        attempts.push(site.own_source_files()?);
    }
    attempts.retain(|changes: &Vec<Change>| !changes.is_empty());
    Ok(attempts)
}

/// An override may change the failed app only as the shared edit would have.
pub fn within(head: &Scene, shared: &Scene, tried: &Scene, target: &Target) -> Result<bool, Refusal> {
    let (world, app) = (&head.world, &target.goal.app);
    let (before, allowed, after) = (head.render(app)?, shared.render(app)?, tried.render(app)?);
    for object in before.changes(world, &after)? {
        let mut changed: BTreeSet<Path> = before.differences(world, &after, &object)?;
        // The target judges the pods, and knows that a null is as good as nothing.
        if object.is_namesake(&target.goal.subject) {
            changed.retain(|path| !path.starts_with(&["spec", "template"]));
        }
        if !changed.is_disjoint(&allowed.differences(world, &after, &object)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Site<'_> {
    /// A file of `render` that no other environment is known to read, and that a pull request can change.
    fn own(&self, render: &Render, place: &Place) -> Result<Option<Arc<File>>, Refusal> {
        let at = render.inputs.checkouts.iter().find(|at| at.holds(place) && at.branch.is_some());
        let file =
            at.filter(|_| !self.taken.contains(place)).map(|at| File::read(self.head.world.git, at, &place.path));
        file.transpose().map(|file| file.filter(|file| !file.is_encrypted()))
    }

    /// Where git declares the app itself, each file with the document that does.
    fn manifests(&self) -> Result<Vec<(Arc<File>, usize)>, Refusal> {
        let Some(parent) = &self.before.parent else { return Ok(Vec::new()) };
        let mut manifests = super::manifests_of(self.head, parent, &self.before.app)?;
        manifests.retain(|(file, _)| !self.taken.contains(&file.place));
        Ok(manifests)
    }

    /// The Application's source that is rendered, and the path to it.
    fn source(&self) -> (Vec<Step>, &Value) {
        let sources = self.before.app.items("/spec/sources");
        match sources.iter().position(|source| source.text("/ref").is_none() || source["helm"].is_object()) {
            Some(index) => ([yaml::keys(["spec", "sources"]), vec![Step::Index(index)]].concat(), &sources[index]),
            None => (yaml::keys(["spec", "source"]), self.before.app.at("/spec/source")),
        }
    }

    /// Only an Application's own `.argocd-source` file outranks that of its directory.
    fn own_source_files(&self) -> Result<Vec<Change>, Refusal> {
        let mut changes = Vec::new();
        for (common, content) in
            self.shared.overlay.iter().filter(|(it, _)| file_name(&it.path) == ".argocd-source.yaml")
        {
            let is_own = |own: &&Place| {
                parent(&own.path) == parent(&common.path) && file_name(&own.path).starts_with(".argocd-source-")
            };
            // With two candidates it is not known which one Argo CD reads.
            if let [own] = self.before.inputs.probed.iter().filter(is_own).collect::<Vec<_>>()[..] {
                let file = self.own(self.before, own)?;
                changes.extend(file.map(|file| Change::new(&file, Operation::Whole(content.clone()))));
            }
        }
        Ok(changes)
    }
}

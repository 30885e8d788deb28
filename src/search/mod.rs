//! Finds the smallest edit that makes git render what is running.
//!
//! Each rollback gets a draft of its own. Drafts of one change are then proved together.

pub mod audit;
mod automation;
mod change;
mod diagnose;
mod draft;
mod goal;
mod hazards;
mod history;
mod moves;
mod overrides;
mod reset;
mod scaling;
mod settle;
mod solve;
mod values;

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use crate::model::{ImageChange, Object, Refusal, Rollback, contained};
pub use crate::prove::World;
use crate::prove::readers::{Surveys, is_yaml};
use crate::prove::{Proof, Render, Scene, Target};
use change::File;
use draft::{Draft, Found};

#[derive(Debug, Clone)]
pub struct Verdict {
    /// Indices of the rollbacks that it answers.
    pub rollbacks: Vec<usize>,
    pub outcome: Outcome,
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant)] // There is one for each rollback.
pub enum Outcome {
    Revert(Proof),
    /// Git no longer holds the failed version.
    Skip(String),
    Refuse(Refusal),
}

/// Every rollback is in exactly one verdict. Blocks while the tools run.
pub fn reverts(world: &World, rollbacks: &[Rollback]) -> Vec<Verdict> {
    let find = |rollback| contained(|| draft::find(&Scene::head(*world), rollback));
    let found: Vec<_> = rollbacks.par_iter().map(find).collect();
    let (mut verdicts, mut drafts) = (Vec::new(), Vec::new());
    for (index, found) in found.into_iter().enumerate() {
        match found {
            Ok(Found::Draft(draft)) => drafts.push((index, *draft)),
            Ok(Found::Skip(why)) => verdicts.push(Verdict { rollbacks: vec![index], outcome: Outcome::Skip(why) }),
            Err(refusal) => verdicts.push(Verdict { rollbacks: vec![index], outcome: Outcome::Refuse(refusal) }),
        }
    }

    let surveys = Surveys::default();
    let verdict = |members: &[&(usize, Draft)]| {
        let drafts: Vec<_> = members.iter().map(|(_, draft)| draft).collect();
        let proof = contained(|| settle::settle(&Scene::head(*world), &drafts, &surveys));
        let outcome = proof.map_or_else(Outcome::Refuse, Outcome::Revert);
        Verdict { rollbacks: members.iter().map(|(index, _)| *index).collect(), outcome }
    };
    verdicts.par_extend(groups(&drafts).into_par_iter().flat_map(|members| match verdict(&members) {
        // What cannot be proved together may still be proved apart.
        Verdict { outcome: Outcome::Refuse(_), .. } if members.len() > 1 => members.chunks(1).map(verdict).collect(),
        together => vec![together],
    }));
    verdicts.sort_by_key(|verdict| verdict.rollbacks[0]);
    verdicts
}

fn groups(drafts: &[(usize, Draft)]) -> Vec<Vec<&(usize, Draft)>> {
    let mut groups: Vec<Vec<&(usize, Draft)>> = Vec::new();
    for member in drafts {
        let related = groups.extract_if(.., |group| group.iter().any(|(_, other)| is_one_change(&member.1, other)));
        let mut group: Vec<_> = related.flatten().chain([member]).collect();
        group.sort_by_key(|(index, _)| *index);
        groups.push(group);
    }
    groups
}

/// The same line, or one commit that shipped one image or one app.
fn is_one_change(ours: &Draft, theirs: &Draft) -> bool {
    let commit = |draft: &Draft| draft.history.as_ref().map(|history| history.shipped.1.id.clone());
    let failed =
        |draft: &Draft| images(&draft.target).into_iter().filter_map(|image| image.failed).collect::<BTreeSet<_>>();
    let same_line = || ours.changes.iter().any(|change| theirs.changes.iter().any(|other| change.meets(other)));
    let same_app = || commit(ours).is_some() && ours.target.goal.app.reference() == theirs.target.goal.app.reference();
    let same_release = || commit(ours) == commit(theirs) && (same_app() || !failed(ours).is_disjoint(&failed(theirs)));
    ours.base == theirs.base && (same_line() || same_release())
}

/// The images that a revert takes back.
fn images(target: &Target) -> Vec<ImageChange> {
    let mut changes = Vec::new();
    for (aspect, state) in target.aspects() {
        for image in state.held.iter().filter_map(|path| path.image()).collect::<BTreeSet<_>>() {
            let container = image.item().unwrap_or_default().into();
            changes.push(ImageChange {
                container,
                running: aspect.running.text(&image),
                failed: aspect.failed.text(&image),
            });
        }
    }
    changes
}

/// The files of `parent` that declare `app` in plain YAML, each with the document that does.
fn manifests_of(head: &Scene, parent: &Render, app: &Object) -> Result<Vec<(Arc<File>, usize)>, Refusal> {
    let mut found = Vec::new();
    for place in parent.inputs.files.iter().filter(|file| is_yaml(&file.path) && !history::is_template(&file.path)) {
        let Some(at) = parent.inputs.checkouts.iter().find(|at| at.holds(place) && at.branch.is_some()) else {
            continue;
        };
        let file = File::read(head.world.git, at, &place.path)?;
        found.extend(file.document_of(app).filter(|_| !file.is_encrypted()).map(|document| (file, document)));
    }
    Ok(found)
}

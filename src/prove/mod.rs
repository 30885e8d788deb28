//! Checks an edit by rendering it. Only this module makes a [`Proof`], and publishing takes nothing else.

mod describe;
mod edits;
mod environments;
mod goal;
mod later;
mod manifests;
mod needs;
pub mod readers;
pub mod release;
mod roots;
mod scene;
mod siblings;
mod target;
mod wiring;

use std::collections::BTreeSet;
use std::rc::Rc;

pub use edits::edits;
pub use environments::Bystander;
pub use goal::{Aspect, Goal, Part, data};
pub use scene::{Render, Scene, World};
pub use target::{Score, Target};

use crate::config::Shared;
use crate::manifest::Fields;
use crate::model::text::{code, list};
use crate::model::{Checkout, FileChange, Findings, Json, Object, ObjectRef, Overlay, Refusal, Revert, Warning};
use crate::trace;
use environments::Check;
use readers::Survey;

/// An edit with which git renders what is running, and every other environment as before.
#[derive(Debug, Clone)] // No `Default` or `Deserialize`: either would skip the proof.
pub struct Proof(Revert);

#[derive(Debug)]
pub enum Rejection {
    NotRestored,
    Reaches(Bystander),
    Failed(Refusal),
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal)
    }
}

/// What is put to the proof.
pub struct Claim<'a> {
    pub targets: &'a [&'a Target],
    pub base: &'a Checkout,
    pub overlay: Overlay,
    /// Objects whose ignore list gains the failed tag, and which must not change otherwise.
    pub ignore_lists: &'a [ObjectRef],
    pub survey: &'a Survey,
}

impl Proof {
    pub fn new(head: &Scene, claim: Claim) -> Result<Self, Rejection> {
        let Claim { targets, base, overlay, ignore_lists, survey } = claim;
        if base.branch.is_none() || overlay.is_empty() || !overlay.keys().all(|file| base.holds(file)) {
            return Err(Rejection::NotRestored);
        }
        let edited = head.with(overlay);
        for target in targets {
            if !target.score(head, &edited)?.is_restored() {
                return Err(Rejection::NotRestored);
            }
        }

        let mut findings = Findings::default();
        let own = own_apps(head, &edited, targets, ignore_lists, &mut findings)?;
        let everywhere = head.world.config.revert.shared == Shared::Everywhere;
        if let Some(first) = own.bystanders.first().filter(|_| !everywhere) {
            return Err(Rejection::Reaches(first.clone()));
        }
        let (failed, changed_lookups) = (&own.renders, &own.changed_lookups);
        let others =
            Check { head, edited: &edited, base, survey, failed, changed_lookups, hurry: !everywhere }.run()?;
        let bystanders: Vec<_> = own.bystanders.into_iter().chain(others.bystanders).collect();
        if let Some(first) = bystanders.first().filter(|_| !everywhere) {
            return Err(Rejection::Reaches(first.clone()));
        }
        if !bystanders.is_empty() {
            let names = list(bystanders.iter().map(|bystander| &bystander.name));
            let text = format!("As `revert.shared` asks, this also reverts {names}, which did not fail.");
            findings.warnings.push(Warning { code: "other-environments", text });
        }
        if !others.unknown.is_empty() {
            let text = format!(
                "{} cannot be rendered here; check that it does not read the edited files.",
                list(&others.unknown)
            );
            findings.warnings.push(Warning { code: "unchecked-environments", text });
        }
        if !others.gatherers.is_empty() {
            let text = format!(
                "Git also declares {}, which includes this app and would go back with it.",
                list(&others.gatherers)
            );
            findings.warnings.push(Warning { code: "other-environments", text });
        }
        if !others.copies.is_empty() {
            let text = format!(
                "{} each declare this app. A cluster that runs another of them goes back too.",
                list(&others.copies)
            );
            findings.warnings.push(Warning { code: "unchecked-environments", text });
        }
        (findings.unchanged, findings.aggregates) = (others.unchanged, others.aggregates);
        for target in targets {
            describe::target(target, &edited, &mut findings)?;
        }

        let mut files = Vec::new();
        for (file, after) in &edited.overlay {
            let before = head.world.git.read(base, &file.path)?;
            files.push(FileChange { path: file.path.clone(), before, after: after.clone() });
        }
        let edits = files.iter().flat_map(|file| edits::edits(file, &findings.secrets)).collect();
        Ok(Self(Revert { base: base.clone(), files, edits, findings }))
    }

    pub fn revert(&self) -> &Revert {
        &self.0
    }

    /// For adding what the history and the repository say. The edit itself cannot be reached.
    pub fn findings_mut(&mut self) -> &mut Findings {
        &mut self.0.findings
    }
}

/// The failed apps and those that declare them.
#[derive(Default)]
struct Own {
    renders: Vec<Rc<Render>>,
    changed_lookups: Vec<ObjectRef>,
    bystanders: Vec<Bystander>,
}

/// A failed app may change where the edited lines force it. An app above it may change only in what leads to it.
fn own_apps(
    head: &Scene,
    edited: &Scene,
    targets: &[&Target],
    ignore_lists: &[ObjectRef],
    findings: &mut Findings,
) -> Result<Own, Rejection> {
    let world = &head.world;
    let (mut own, mut leaves, mut after) = (Own::default(), BTreeSet::new(), Vec::new());
    for goal in targets.iter().map(|target| &target.goal) {
        leaves.extend(goal.renders(head)?.iter().map(|render| render.app.reference()));
        own.renders.extend(goal.lineage(head)?);
        after.extend(goal.lineage(edited)?);
    }
    let mut apps = BTreeSet::new();
    own.renders.retain(|render| apps.insert(render.app.reference()));
    let lookups = own.renders.iter().chain(&after).flat_map(|render| &render.lookups);
    let lookups: BTreeSet<_> = lookups.map(|lookup| lookup.reference()).collect();
    let is_restored = |object: &ObjectRef| {
        let aspects = targets.iter().flat_map(|target| &target.goal.aspects);
        aspects.into_iter().any(|aspect| aspect.object.is_namesake(object))
    };

    for before in &own.renders {
        let name = before.app.reference();
        let now = after.iter().find(|render| render.app.reference() == name).ok_or(Rejection::NotRestored)?;
        let address =
            ["/spec/destination", "/spec/project", "/spec/targetNamespace", "/spec/kubeConfig", "/spec/syncPolicy"];
        if address.iter().any(|field| before.app.at(field) != now.app.at(field)) {
            return Err(Rejection::NotRestored);
        }
        findings.secrets.learn(before.objects(world)?.iter().chain(now.objects(world)?));
        for changed in before.changes(world, now)? {
            let (old, new) = (before.find(world, &changed)?, now.find(world, &changed)?);
            let is_ignore_list = ignore_lists.iter().any(|list| list.is_namesake(&changed));
            if lookups.contains(&changed) {
                own.changed_lookups.push(changed);
            } else if apps.contains(&changed) || is_ignore_list {
            } else if leaves.contains(&name) && !old.or(new).is_some_and(trace::is_app) {
                let pods = |object: Option<&Object>| object?.pod_template().map(Fields::of_template);
                if !is_restored(&changed) {
                    describe::side_effect(changed, pods(old) != pods(new), findings);
                } else if targets.iter().any(|target| target.goal.subject == changed) {
                    describe::own_side_effects(&changed, before.differences(world, now, &changed)?, findings);
                }
            } else {
                let files =
                    edited.overlay.keys().filter(|file| before.all_inputs().depends_on(file)).cloned().collect();
                let effect = format!("would change as {} renders it", code(&name));
                own.bystanders.push(Bystander { name: changed.to_string(), effect, files, cause: None });
            }
        }
    }
    for aspect in targets.iter().flat_map(|target| &target.goal.aspects).filter(|aspect| aspect.part == Part::Template)
    {
        let images = aspect.running.iter().chain(aspect.failed.iter()).filter(|(path, _)| path.image().is_some());
        images.filter_map(|(_, part)| part.as_str()).for_each(|part| findings.secrets.except(part));
    }
    findings.apps = leaves.into_iter().collect();
    Ok(own)
}

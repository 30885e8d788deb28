//! From the drafts of one change to its proof, by way of overrides where the edit would reach others.

use std::collections::BTreeSet;

use super::automation::Scan;
use super::change::{Change, overlay};
use super::draft::Draft;
use super::solve::Solver;
use super::{hazards, overrides};
use crate::config::Shared;
use crate::model::text::{code, list};
use crate::model::{Code, ObjectRef, Overlay, Place, Refusal, Warning};
use crate::prove::readers::{Survey, Surveys};
use crate::prove::{Bystander, Claim, Proof, Rejection, Scene};

/// Each round gives up at least one shared file.
const MOST_ROUNDS: usize = 8;

pub fn settle(head: &Scene, drafts: &[&Draft], surveys: &Surveys) -> Result<Proof, Refusal> {
    let survey = surveys.of(head.world.git, &drafts[0].base)?;
    let settling = Settling { head, drafts, survey: &survey };
    let direct: Vec<_> = drafts.iter().flat_map(|draft| draft.changes.iter().cloned()).collect();
    let (mut changes, mut taken, mut first) = (direct.clone(), BTreeSet::new(), None::<Bystander>);
    for _ in 0..MOST_ROUNDS {
        let bystander = match settling.prove(&changes, &[]) {
            Ok(proof) => return settling.finish(proof, &changes, &direct, first.as_ref()),
            Err(Rejection::Failed(refusal)) => return Err(refusal),
            Err(Rejection::NotRestored) => break,
            Err(Rejection::Reaches(bystander)) => bystander,
        };
        let is_news = !bystander.files.is_subset(&taken);
        taken.extend(bystander.files.iter().cloned());
        first.get_or_insert(bystander);
        let may_override = is_news && head.world.config.revert.shared == Shared::Override;
        match may_override.then(|| settling.overrides(&direct, &taken)).transpose()?.flatten() {
            Some(overrides) => changes = overrides,
            None => break,
        }
    }
    let subjects = list(drafts.iter().map(|draft| &draft.target.goal.subject));
    Err(match first {
        Some(bystander) => blocked(&subjects, &bystander, head.world.config.revert.shared),
        None => Refusal::new(
            Code::NoEditFound,
            format!("the edit for {subjects} did not pass its proof"),
            "Revert the release by hand.",
        ),
    })
}

fn blocked(subjects: &str, bystander: &Bystander, shared: Shared) -> Refusal {
    let files = list(bystander.files.iter().map(|file| &file.path));
    let reason = format!("the revert of {subjects} belongs in {files}, but {}", bystander.sentence());
    // An outage keeps its own code, so that it is tried again and closes no pull request.
    if let Some(cause) = bystander.cause.as_ref().filter(|cause| cause.code.is_transient()) {
        return Refusal::new(cause.code, reason, &cause.next_step);
    }
    let next_step = match shared {
        Shared::Refuse => "Revert it by hand, or set `revert.shared` to `override` or `everywhere`.",
        _ => {
            "Give the failed environment an overlay or values file that can set this, or set `revert.shared: everywhere`."
        }
    };
    Refusal::new(Code::SharedEdit, reason, next_step)
}

struct Settling<'a> {
    head: &'a Scene<'a>,
    drafts: &'a [&'a Draft],
    survey: &'a Survey,
}

impl Settling<'_> {
    fn prove(&self, changes: &[Change], ignore_lists: &[ObjectRef]) -> Result<Proof, Rejection> {
        let targets: Vec<_> = self.drafts.iter().map(|draft| &draft.target).collect();
        let overlay = overlay(changes).ok_or(Rejection::NotRestored)?;
        // An override may live in another repository than the shared line.
        let base = changes.first().map_or(&self.drafts[0].base, |change| &change.file.at);
        let other =
            (*base != self.drafts[0].base).then(|| Surveys::default().of(self.head.world.git, base)).transpose()?;
        Proof::new(
            self.head,
            Claim { targets: &targets, base, overlay, ignore_lists, survey: other.as_deref().unwrap_or(self.survey) },
        )
    }

    /// Changes that restore every workload without touching the `taken` files.
    fn overrides(&self, direct: &[Change], taken: &BTreeSet<Place>) -> Result<Option<Vec<Change>>, Refusal> {
        let head = self.head;
        let Some(shared) = overlay(direct).map(|files| head.with(files)) else { return Ok(None) };
        let mut all = Vec::new();
        for Draft { target, changes, .. } in self.drafts {
            let own: Vec<_> = changes.iter().filter(|change| !taken.contains(&change.file.place)).cloned().collect();
            let within = |tried: &Scene| overrides::within(head, &shared, tried, target);
            let solver = Solver::new(head, target, Some(&within));
            let attempts = [Vec::new()].into_iter().chain(overrides::propose(head, &shared, target, taken)?);
            let found = attempts.into_iter().find_map(|attempt| solver.solve(&[own.clone(), attempt].concat()));
            match (found, solver.trouble()) {
                (_, Some(trouble)) => return Err(trouble),
                (Some(found), None) => all.extend(found),
                (None, None) => return Ok(None),
            }
        }
        Ok(Some(all))
    }

    /// Adds what keeps the failed tag away, and what the reviewer should know.
    fn finish(
        &self,
        mut proof: Proof,
        changes: &[Change],
        direct: &[Change],
        bystander: Option<&Bystander>,
    ) -> Result<Proof, Refusal> {
        let head = self.head;
        let shipped = self.drafts.iter().filter_map(|draft| draft.history.as_ref()).map(|history| &history.shipped.1);
        let shipped = shipped.max_by_key(|commit| commit.time);
        let mut bumpers = Vec::new();
        for Draft { target, base, .. } in self.drafts {
            bumpers.extend(Scan { head, base, survey: self.survey, target, changes, shipped }.bumpers()?);
        }
        let blocks: Vec<_> = bumpers.iter().filter_map(|bumper| bumper.block.as_ref()).collect();
        let lists: Vec<_> = blocks.iter().map(|block| block.object.clone()).collect();
        let with_blocks: Vec<_> = changes.iter().chain(blocks.iter().map(|block| &block.change)).cloned().collect();
        let wanted = head.world.config.revert.ignore_failed_tag && !blocks.is_empty();
        let blocked = wanted.then(|| self.prove(&with_blocks, &lists).ok()).flatten();
        let is_blocked = blocked.is_some();
        proof = blocked.unwrap_or(proof);

        let base = proof.revert().base.clone();
        let files: Overlay =
            proof.revert().files.iter().map(|file| (base.place(&file.path), file.after.clone())).collect();
        let findings = proof.findings_mut();
        findings.renders = self.drafts.iter().map(|draft| draft.renders).sum::<usize>();
        findings.shipped = shipped.cloned();
        for bumper in &bumpers {
            match bumper.block.as_ref().filter(|_| is_blocked) {
                Some(block) => findings.notes.push(block.note.clone()),
                None => findings.warnings.push(bumper.warning()),
            }
        }
        let pins: BTreeSet<_> =
            changes.iter().filter(|change| !direct.contains(change)).map(|c| &c.file.place.path).collect();
        if let Some(bystander) = bystander.filter(|_| !pins.is_empty()) {
            let text = format!(
                "The failed version is declared in {}, which {} reads too. The override in {} pins this environment until somebody removes it.",
                list(bystander.files.iter().map(|file| &file.path)),
                code(&bystander.name),
                list(pins),
            );
            findings.warnings.push(Warning { code: "pins-the-version", text });
        }
        let edited = head.with(files);
        for draft in self.drafts {
            hazards::note(head, &edited, draft, findings)?;
        }
        let mut seen = BTreeSet::new();
        findings.warnings.retain(|warning| seen.insert(warning.text.clone()));
        findings.notes.retain(|note| seen.insert(note.clone()));
        Ok(proof)
    }
}

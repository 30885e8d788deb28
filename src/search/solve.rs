//! Picks, from many possible changes, the few that restore the target.
//!
//! Changes are tried in groups, and a group is halved only when it disappoints. So the number of renders grows with
//! the changes that matter, and only with the logarithm of the rest.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::change::{Change, overlay};
use crate::model::{Overlay, Refusal};
use crate::prove::{Scene, Score, Target};

/// A further condition on the render of an edit.
pub type Condition<'a> = &'a dyn Fn(&Scene) -> Result<bool, Refusal>;

pub struct Solver<'a> {
    head: &'a Scene<'a>,
    target: &'a Target,
    condition: Option<Condition<'a>>,
    tried: RefCell<HashMap<Overlay, Option<Score>>>,
    exhausted: Cell<bool>,
    /// A failure of trueup's surroundings, which must not pass for a verdict on an edit.
    trouble: RefCell<Option<Refusal>>,
}

impl<'a> Solver<'a> {
    pub fn new(head: &'a Scene<'a>, target: &'a Target, condition: Option<Condition<'a>>) -> Self {
        Self {
            head,
            target,
            condition,
            tried: RefCell::default(),
            exhausted: Cell::new(false),
            trouble: RefCell::default(),
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.exhausted.get()
    }

    pub fn trouble(&self) -> Option<Refusal> {
        self.trouble.borrow().clone()
    }

    /// Where either of two changes would do, the earlier one stays.
    pub fn solve(&self, changes: &[Change]) -> Option<Vec<Change>> {
        let all: Vec<_> = changes.iter().collect();
        // Half of a composed value looks wrong until its other half is there, so at first only harm elsewhere counts.
        let harmless: [fn(Score) -> bool; 2] =
            [|score| score.collateral == 0, |score| score.collateral + score.wrong == 0];
        let mut kept =
            harmless.into_iter().map(|harmless| self.gather(&all, harmless)).find(|kept| self.restores(kept))?;
        let best = self.score(&kept)?;
        self.prune(&kept.clone(), &mut kept, best);
        for whole in kept.clone() {
            self.narrow(whole, &mut kept, best);
        }
        // Dropping one change can free another that was there only for its sake.
        let mut count = changes.len();
        while std::mem::replace(&mut count, kept.len()) != kept.len() {
            kept.clone().chunks(1).rev().for_each(|one| self.prune(one, &mut kept, best));
        }
        // A search that was cut short may have kept what a finished one would drop.
        (!self.is_exhausted()).then(|| kept.into_iter().cloned().collect())
    }

    fn restores(&self, changes: &[&Change]) -> bool {
        !changes.is_empty() && self.score(changes).is_some_and(Score::is_restored)
    }

    /// As many of the changes as do no harm together, or else their parts.
    fn gather<'c>(&self, changes: &[&'c Change], harmless: fn(Score) -> bool) -> Vec<&'c Change> {
        let mut kept = Vec::new();
        let mut groups = vec![changes.to_vec()];
        while let Some(mut group) = groups.pop() {
            if group.is_empty() || self.is_exhausted() {
                continue;
            }
            if self.score(&[&kept[..], &group].concat()).is_some_and(harmless) {
                kept.extend(group);
            } else if let [only] = group[..] {
                groups.push(only.parts.iter().collect());
            } else {
                let second = group.split_off(group.len() / 2);
                groups.extend([second, group]);
            }
        }
        kept
    }

    /// Drops what it can of `group` from `kept`.
    fn prune<'c>(&self, group: &[&'c Change], kept: &mut Vec<&'c Change>, best: Score) {
        let rest: Vec<_> =
            kept.iter().copied().filter(|change| !group.iter().any(|g| std::ptr::eq(*g, *change))).collect();
        if !rest.is_empty() && self.score(&rest).is_some_and(|score| score.is_as_good_as(best)) {
            *kept = rest;
        } else if group.len() > 1 {
            // Halving a handful costs more renders than it saves.
            let size = if group.len() <= 5 { 1 } else { group.len().div_ceil(2) };
            group.chunks(size).rev().for_each(|part| self.prune(part, kept, best));
        }
    }

    /// Swaps a change for some of its parts, if the others were changing something besides the target.
    fn narrow<'c>(&self, whole: &'c Change, kept: &mut Vec<&'c Change>, best: Score) {
        let mut parts = &whole.parts;
        while let [only] = &parts[..] {
            parts = &only.parts;
        }
        let Some(at) = kept.iter().position(|change| std::ptr::eq(*change, whole)) else { return };
        // Only what this change does by itself can be spared.
        let alone = (!parts.is_empty()).then(|| self.side_effects(&[whole])).flatten();
        let Some(before) = alone.filter(|count| *count > 0).and_then(|_| self.side_effects(kept)) else { return };
        let parts: Vec<_> = parts.iter().collect();
        let mut narrower = [&kept[..at], &parts, &kept[at + 1..]].concat();
        self.prune(&parts, &mut narrower, best);
        for part in &parts {
            self.narrow(part, &mut narrower, best);
        }
        if self.restores(&narrower) && self.side_effects(&narrower).is_some_and(|after| after < before) {
            *kept = narrower;
        }
    }

    /// How many fields of the app change outside the workload's pod template and labels.
    fn side_effects(&self, changes: &[&Change]) -> Option<usize> {
        let count = |scene: &Scene| -> Result<usize, Refusal> {
            let (world, goal) = (&self.head.world, &self.target.goal);
            let (before, after) = (self.head.render(&goal.app)?, scene.render(&goal.app)?);
            let mut count = 0;
            for object in before.changes(world, &after)? {
                let is_subject = object.is_namesake(&goal.subject);
                let fields = before.differences(world, &after, &object)?.into_iter();
                count += fields.filter(|path| !is_subject || path.is_beside_the_pods()).count();
            }
            Ok(count)
        };
        count(&self.head.with(overlay(changes.iter().copied())?)).ok()
    }

    /// None if the changes do not apply, do not render or break the condition.
    fn score(&self, changes: &[&Change]) -> Option<Score> {
        let files = overlay(changes.iter().copied())?;
        if let Some(known) = self.tried.borrow().get(&files) {
            return *known;
        }
        if self.tried.borrow().len() >= self.head.world.config.revert.max_renders {
            self.exhausted.set(true);
            return None;
        }
        let scene = self.head.with(files);
        let judged = self
            .target
            .score(self.head, &scene)
            .and_then(|score| Ok(self.condition.map_or(Ok(true), |condition| condition(&scene))?.then_some(score)));
        let score = judged.unwrap_or_else(|refusal| {
            if refusal.code.is_transient() {
                self.trouble.replace(Some(refusal));
            }
            None
        });
        self.tried.borrow_mut().insert(scene.overlay, score);
        score
    }
}

//! What the history says: the commit that shipped the failed version, and the changes since the running one.

use std::collections::BTreeSet;

use super::change::{Change, File, Operation, overlay};
use super::moves;
use crate::model::{Checkout, Commit, Inputs, Overlay, Place, Refusal};
use crate::prove::{Goal, Scene};
use crate::yaml;

/// Commits to an app's inputs that are rendered before giving up.
const MOST_COMMITS: usize = 100;
/// Commits in a row that may fail to render.
const MOST_BROKEN: usize = 5;

#[derive(Debug, Clone)]
pub struct History {
    /// The oldest commit that renders the failed version as HEAD does, and its branch.
    pub shipped: (Checkout, Commit),
    /// The newest commit that renders the running version, and all that it read.
    pub good: Option<(Checkout, Inputs)>,
}

/// Steps back through the commits that changed what a goal's apps read, newest first across repositories.
pub struct Walk<'a> {
    head: &'a Scene<'a>,
    goal: &'a Goal,
    inputs: Inputs,
    /// For each branch, where it stands and the next change before that.
    cursors: Vec<(Checkout, Option<Commit>)>,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub fn new(head: &'a Scene<'a>, goal: &'a Goal) -> Result<Self, Refusal> {
        let inputs = inputs(goal, head)?;
        let branches = inputs.checkouts.iter().filter(|at| at.branch.is_some());
        let cursors = branches.map(|at| (at.clone(), None)).collect();
        Ok(Self { head, goal, inputs, cursors, steps: 0 })
    }

    /// The next commit, and its branch as it was just before it.
    pub fn step(&mut self) -> Result<Option<(Commit, Checkout, Scene<'a>)>, Refusal> {
        self.steps += 1;
        if self.steps > MOST_COMMITS {
            return Ok(None);
        }
        for (at, next) in self.cursors.iter_mut().filter(|(_, next)| next.is_none()) {
            let read = self.inputs.files.iter().chain(&self.inputs.probed).filter(|file| at.holds(file));
            *next = self.head.world.git.last_change(at, &read.map(|file| file.path.clone()).collect::<Vec<_>>())?;
        }
        self.cursors.retain(|(_, next)| next.as_ref().is_some_and(|commit| commit.parent.is_some()));
        let Some((at, next)) = self.cursors.iter_mut().max_by_key(|(_, next)| next.as_ref().map(|commit| commit.time))
        else {
            return Ok(None);
        };
        let Some(commit) = next.take() else { return Ok(None) };
        *at = at.at(commit.parent.as_ref().unwrap_or(&commit.id));
        let scene = self.head.at(at.clone());
        // The app may have read other files then.
        self.inputs.extend(&inputs(self.goal, &scene).unwrap_or_default());
        Ok(Some((commit, at.clone(), scene)))
    }
}

pub fn inputs(goal: &Goal, scene: &Scene) -> Result<Inputs, Refusal> {
    let mut inputs = Inputs::default();
    goal.lineage(scene)?.iter().for_each(|render| inputs.extend(&render.inputs));
    Ok(inputs)
}

impl History {
    /// `sides` says whether a scene renders the failed version, and whether the running one.
    pub fn find(
        head: &Scene,
        goal: &Goal,
        sides: impl Fn(&Scene) -> Result<(bool, bool), Refusal>,
    ) -> Result<Option<Self>, Refusal> {
        let mut walk = Walk::new(head, goal)?;
        let (mut found, mut broken, mut mended_by) = (None::<Self>, 0, None);
        while let Some((commit, before, scene)) = walk.step()? {
            let (failed, running) = match sides(&scene) {
                Ok(sides) => sides,
                Err(refusal) if refusal.code.is_transient() => return Err(refusal),
                Err(_) if broken < MOST_BROKEN => {
                    broken += 1;
                    mended_by.get_or_insert(commit);
                    continue;
                }
                Err(_) => break,
            };
            // A release that did not render at first was shipped by the commit that mended it.
            let commit = mended_by.take().filter(|_| !failed).unwrap_or(commit);
            broken = 0;
            if failed {
                continue;
            }
            let history = found.get_or_insert_with(|| Self { shipped: (before.at(&commit.id), commit), good: None });
            if running {
                history.good = Some((before, inputs(goal, &scene)?));
                break;
            }
        }
        Ok(found)
    }

    /// What takes HEAD back to the good commit, by keys where a file has them, or else by lines.
    pub fn changes(&self, head: &Scene, goal: &Goal, by_keys: bool) -> Result<Vec<Change>, Refusal> {
        let Some((good, then)) = &self.good else { return Ok(Vec::new()) };
        let now = inputs(goal, head)?;
        let same_branch = |at: &&Checkout| at.repo == good.repo && at.branch == good.branch;
        let Some(at) = now.checkouts.iter().find(same_branch) else { return Ok(Vec::new()) };
        let bad = Some(&self.shipped.0).filter(same_branch).unwrap_or(at);
        let git = head.world.git;

        let is_input = |file: &Place| now.files.contains(file) || then.files.contains(file);
        let mut released = git.changed(bad, &good.commit)?;
        released.retain(|path| is_input(&at.place(path)));
        let mut changes = Vec::new();
        if by_keys {
            let new = now.files.iter().filter(|file| at.holds(file) && !then.files.contains(file));
            let new: Vec<_> = new.map(|file| file.path.as_str()).collect();
            changes = moves::undo(git, [at, bad, good], &new, &mut released)?;
        }
        for path in released {
            let [file, failed, running] =
                [File::read(git, at, &path)?, File::read(git, bad, &path)?, File::read(git, good, &path)?];
            if file.is_encrypted() || running.is_encrypted() {
                continue;
            }
            let undos = |now: &str, running: &str| {
                let failed = failed.text.as_deref().unwrap_or_default();
                let keys = (by_keys && has_keys(&path)).then(|| yaml::undo_keys(now, failed, running)).flatten();
                let undos = keys.unwrap_or_else(|| yaml::undo_lines(now, failed, running));
                undos.into_iter().map(|undo| Change::undo(&file, undo)).collect::<Vec<_>>()
            };
            match (&file.text, &running.text) {
                (Some(now), Some(running)) => changes.extend(undos(now, running)),
                (Some(now), None) if file.bytes != failed.bytes => changes.extend(undos(now, "")),
                _ if file.bytes != failed.bytes => {}
                (now, _) => changes.push(Change {
                    parts: now
                        .as_ref()
                        .filter(|_| running.bytes.is_none())
                        .map(|now| undos(now, ""))
                        .unwrap_or_default(),
                    ..Change::new(&file, Operation::Whole(running.bytes.clone()))
                }),
            }
        }
        Ok(changes)
    }

    /// Where whole entries come or go, takes their comments and blank lines along, if that means the same.
    pub fn with_comments(&self, head: &Scene, goal: &Goal, mut changes: Vec<Change>) -> Result<Vec<Change>, Refusal> {
        let is_lines = |change: &Change| {
            change
                .splice()
                .is_some_and(|splice| splice.range.is_empty() || splice.text.is_empty() || splice.text.contains('\n'))
        };
        let files: BTreeSet<_> =
            changes.iter().filter(|change| is_lines(change)).map(|c| c.file.place.clone()).collect();
        let hunks = if files.is_empty() { Vec::new() } else { self.changes(head, goal, false)? };
        for file in files {
            let touches = |hunk: &Change, change: &Change| {
                let near = |(a, b): (&yaml::Splice, &yaml::Splice)| {
                    a.range.start <= b.range.end && b.range.start <= a.range.end
                };
                change.file.place == file
                    && hunk.file.place == file
                    && hunk.splice().zip(change.splice()).is_some_and(near)
            };
            let wider =
                hunks.iter().filter(|hunk| changes.iter().any(|change| is_lines(change) && touches(hunk, change)));
            let wider: Vec<_> = wider.cloned().collect();
            let covered = |change: &Change| {
                wider.iter().any(|hunk| hunk.meets(change) || (is_lines(change) && touches(hunk, change)))
            };
            let swapped: Vec<_> = changes.iter().filter(|change| !covered(change)).chain(&wider).cloned().collect();
            let meaning = |files: Overlay| yaml::documents(files.get(&file)?.as_ref()?).ok();
            let (ours, theirs) = (overlay(&changes).and_then(meaning), overlay(&swapped).and_then(meaning));
            if ours.is_some() && ours == theirs {
                changes = swapped;
            }
        }
        Ok(changes)
    }
}

pub fn has_keys(path: &str) -> bool {
    !is_template(path) && [".yaml", ".yml", ".json"].iter().any(|ending| path.ends_with(ending))
}

/// A chart's template, which holds text rather than values.
pub fn is_template(path: &str) -> bool {
    path.split('/').rev().skip(1).any(|directory| directory == "templates")
}

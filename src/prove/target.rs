//! A goal set against what HEAD renders: which fields an edit must restore, and which it must leave.

use std::collections::BTreeSet;

use serde_json::Value;

use super::goal::{Aspect, Goal, Part};
use super::later;
use super::needs::Needs;
use super::scene::Scene;
use crate::manifest::{Fields, Path};
use crate::model::{Image, Json, Object, ObjectRef, Refusal, images};

#[derive(Debug, Clone)]
pub struct Target {
    pub goal: Goal,
    /// One for each aspect.
    pub states: Vec<State>,
    pub needs: Needs,
    /// The workload's fields beside its pods that have changed since the release.
    kept: BTreeSet<Path>,
    /// What the last good commit rendered, where other objects must not be left half reverted.
    pub good: Option<Vec<Object>>,
    /// Labels of the workload that carry the version, with the value that they go back to.
    pub mirrors: Vec<(ObjectRef, String, String)>,
}

#[derive(Debug, Clone)]
pub struct State {
    pub head: Fields,
    /// Where HEAD still renders the failed side.
    pub held: BTreeSet<Path>,
    /// Where the two sides differ and HEAD renders neither.
    pub moved: BTreeSet<Path>,
    /// What differs between two renders of the same files.
    pub noise: BTreeSet<Path>,
    /// What git rendered for the running template too, though the cluster does not show it.
    pub unseen: BTreeSet<Path>,
    /// What no edit is held to.
    free: BTreeSet<Path>,
}

/// How far a render is from the target.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Score {
    /// Fields that are still as they failed, and objects that are still missing.
    pub missing: usize,
    /// Fields to restore that took a third value.
    pub wrong: usize,
    /// Other fields that changed.
    pub collateral: usize,
    /// Labels that went back with the version.
    pub mirrors: usize,
    /// Fields elsewhere in the app that are neither as at HEAD nor as they were.
    pub strays: usize,
}

impl Score {
    pub fn is_as_good_as(self, other: Score) -> bool {
        self.is_restored() && self.mirrors >= other.mirrors && self.strays <= other.strays
    }

    pub fn is_restored(self) -> bool {
        self.missing + self.wrong + self.collateral == 0
    }
}

impl Target {
    pub fn calibrate(mut goal: Goal, head: &Scene) -> Result<Self, Refusal> {
        let mut observed = goal.observe(head)?;
        later::follow(&mut goal.aspects, &mut observed);
        let mut states = Vec::new();
        for (aspect, fields) in goal.aspects.iter().zip(observed) {
            let noise = match aspect.part {
                Part::Template | Part::Data => {
                    goal.render(aspect, head)?.noise(&head.world, &aspect.object, |object| aspect.part.of(object))?
                }
                _ => BTreeSet::new(),
            };
            states.push(State::new(aspect, fields, noise));
        }
        let mut target =
            Self { goal, states, needs: Needs::default(), kept: BTreeSet::new(), good: None, mirrors: Vec::new() };
        target.needs = Needs::guessed(&head.world, &target, &*head.render(&target.goal.app)?)?;
        Ok(target)
    }

    pub fn aspects(&self) -> impl Iterator<Item = (&Aspect, &State)> {
        self.goal.aspects.iter().zip(&self.states)
    }

    /// Whether the next sync could ship what failed.
    ///
    /// A release that changed images is known by its main one. Otherwise any new value is somebody's fix.
    pub fn is_held(&self, head: &Scene) -> bool {
        let main_image = self.aspects().find_map(|(aspect, state)| {
            let render = self.goal.render(aspect, head).ok()?;
            let template = render.find(&head.world, &aspect.object).ok()??.pod_template()?;
            let changed: Vec<_> = aspect.delta().into_iter().filter(|path| replaces_image(aspect, path)).collect();
            let main = main_container(aspect, template, &changed)?;
            Some(changed.iter().filter(|path| path.item() == Some(main)).all(|path| state.held.contains(path)))
        });
        main_image.unwrap_or_else(|| {
            self.states.iter().any(|state| !state.held.is_empty())
                && self.states.iter().all(|state| state.moved.is_subset(&state.free))
        })
    }

    pub fn score(&self, head: &Scene, scene: &Scene) -> Result<Score, Refusal> {
        let mut score = Score::default();
        for ((aspect, state), now) in self.aspects().zip(self.goal.observe(scene)?) {
            for path in state.held.iter().filter(|path| !now.agrees(&aspect.running, path)) {
                *(if now.agrees(&aspect.failed, path) { &mut score.missing } else { &mut score.wrong }) += 1;
            }
            let changed = state.head.differences(&now);
            score.collateral += changed.iter().filter(|p| !state.held.contains(p) && !state.free.contains(p)).count();
            // A restored item must stand where it stood, or the controller sees a new template.
            let misplaced = |path: &&Path| {
                path.is_order() && state.head.agrees(&aspect.running, path) && !now.agrees(&aspect.running, path)
            };
            score.wrong += now.iter().map(|(path, _)| path).filter(misplaced).count();
            if aspect.part == Part::Template {
                let known = dangling_mounts(&state.head).max(dangling_mounts(&aspect.running));
                score.missing += dangling_mounts(&now).saturating_sub(known);
            }
        }
        let render = scene.render(&self.goal.app)?;
        self.needs.score(&scene.world, &render, &mut score)?;
        if !self.kept.is_empty() {
            score.collateral += self.beside_the_pods(head, scene)?.intersection(&self.kept).count();
        }
        if let Some(good) = &self.good {
            let before = head.render(&self.goal.app)?;
            for object in before.changes(&scene.world, &render)? {
                let whole =
                    |object: Option<&Object>| object.map(|object| Fields::of(object.value())).unwrap_or_default();
                let then = whole(good.iter().find(|then| then.reference() == object));
                let unlike = whole(render.find(&scene.world, &object)?).differences(&then);
                score.strays += before.differences(&scene.world, &render, &object)?.intersection(&unlike).count();
            }
        }
        for (object, key, value) in &self.mirrors {
            let label = render.find(&scene.world, object)?.and_then(|object| object.label(key));
            score.mirrors += usize::from(label == Some(value));
        }
        Ok(score)
    }

    /// Whether `scene` renders every held field as it failed, and whether as it is running.
    pub fn sides(&self, scene: &Scene) -> Result<(bool, bool), Refusal> {
        let observed = self.goal.observe(scene)?;
        let held = self.aspects().zip(&observed);
        let mut held: Vec<_> = held.flat_map(|((a, state), now)| state.held.iter().map(move |p| (a, p, now))).collect();
        // A container that came later is in no commit of the release.
        let is_copy =
            |(aspect, path, _): &(&Aspect, &Path, _)| path.image().is_some_and(|it| aspect.copies.contains(&it));
        if !held.iter().all(is_copy) {
            held.retain(|field| !is_copy(field));
        }
        let all = |side: fn(&Aspect) -> &Fields| held.iter().all(|(aspect, path, now)| now.agrees(side(aspect), path));
        Ok((all(|aspect| &aspect.failed), all(|aspect| &aspect.running)))
    }

    /// The history knows better than a guess what git rendered for the running template.
    pub fn learn(&mut self, head: &Scene, shipped: &Scene, good: &Scene) -> Result<(), Refusal> {
        for ((aspect, state), then) in self.goal.aspects.iter().zip(&mut self.states).zip(self.goal.observe(good)?) {
            state.unseen = &then.differences(&aspect.running) - &then.differences(&state.head);
        }
        let app = &self.goal.app;
        let renders = [good.render(app)?, shipped.render(app)?, head.render(app)?];
        self.needs = Needs::learned(&head.world, self, renders.each_ref().map(|render| &**render))?;
        self.kept = self.beside_the_pods(head, shipped)?;
        Ok(())
    }

    /// The workload's fields outside its pod template and metadata that `scene` renders otherwise than HEAD.
    pub fn beside_the_pods(&self, head: &Scene, scene: &Scene) -> Result<BTreeSet<Path>, Refusal> {
        let (now, other) = (head.render(&self.goal.app)?, scene.render(&self.goal.app)?);
        let mut fields = now.differences(&head.world, &other, &self.goal.subject)?;
        fields.retain(Path::is_beside_the_pods);
        Ok(fields)
    }

    /// The running and the failed value of each field to restore.
    pub fn held_values(&self) -> impl Iterator<Item = (Option<&Value>, Option<&Value>)> {
        self.aspects().flat_map(|(a, state)| state.held.iter().map(|path| (a.running.get(path), a.failed.get(path))))
    }
}

impl State {
    /// The checksums and generated names that the release changed, and that have changed again since.
    pub fn lost_checksums(&self) -> impl Iterator<Item = &Path> {
        self.moved.intersection(&self.free)
    }

    fn new(aspect: &Aspect, head: Fields, noise: BTreeSet<Path>) -> Self {
        let delta = &aspect.delta() - &noise;
        let held: BTreeSet<_> = delta.iter().filter(|path| head.agrees(&aspect.failed, path)).cloned().collect();
        let moved: BTreeSet<_> = (&delta - &held).into_iter().filter(|p| !head.agrees(&aspect.running, p)).collect();
        // A checksum covers the later change too, so it cannot come back to any known value.
        let derived = moved.iter().filter(|path| is_checksum(aspect, path)).cloned().collect();
        let free = &(&noise | &aspect.ignored) | &derived;
        Self { head, held, moved, noise, unseen: BTreeSet::new(), free }
    }
}

/// The container that the workload exists for: the one that says so, or one named like it, or else the first.
fn main_container<'a>(aspect: &Aspect, template: &'a Value, changed: &[Path]) -> Option<&'a str> {
    let (workload, default) =
        (&aspect.object.name, &template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"]);
    let mut containers: Vec<_> = images(template).collect();
    let initial = template.items("/spec/initContainers").len().min(containers.len());
    containers.rotate_left(initial);
    containers.retain(|(name, _)| changed.iter().any(|path| path.item() == Some(name)));
    let rank = |(name, image): &(&str, &str)| {
        let is_copy = aspect.copies.iter().any(|copy| copy.item() == Some(name));
        let program = Image::parse(image).name.rsplit('/').next().unwrap_or_default();
        (is_copy, default != name, ![*name, program].iter().any(|word| workload.contains(word)))
    };
    containers.into_iter().min_by_key(rank).map(|(name, _)| name)
}

/// The volumes that a container mounts and the pod lacks.
fn dangling_mounts(template: &Fields) -> usize {
    let names = |list: &'static str| {
        let is_name = move |path: &Path| path.keys().skip_while(|key| *key != list).eq([list, "name"]);
        template.iter().filter(move |(path, _)| is_name(path)).map(|(_, name)| name)
    };
    names("volumeMounts").filter(|mounted| names("volumes").all(|volume| volume != *mounted)).count()
}

/// Whether the release gave another image to a container that both sides have.
fn replaces_image(aspect: &Aspect, path: &Path) -> bool {
    path.image().is_some_and(|image| aspect.running.text(&image).is_some() && aspect.failed.text(&image).is_some())
}

fn is_checksum(aspect: &Aspect, path: &Path) -> bool {
    let Some(value) = aspect.failed.get(path).and_then(Value::as_str) else { return false };
    let hex = value.len() >= 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    aspect.part == Part::Template && ((hex && path.starts_with(&["metadata", "annotations"])) || is_generated(value))
}

/// Kustomize ends a name with a hash of the content: ten characters of an alphabet without 0, 1, 3, a and e.
pub fn is_generated(name: &str) -> bool {
    let suffix = name.rsplit_once('-').map(|(_, suffix)| suffix);
    suffix.is_some_and(|s| s.len() == 10 && s.chars().all(|c| "2456789bcdfghkmt".contains(c)))
}

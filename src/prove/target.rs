//! A goal set against what HEAD renders: which fields an edit must restore, and which it must leave.

use std::collections::BTreeSet;

use serde_json::Value;

use super::goal::{Aspect, Goal, Part};
use super::scene::Scene;
use crate::manifest::{Fields, Path};
use crate::model::{Json, Object, ObjectRef, Refusal, images};

/// Kinds that a pod names and cannot start without.
const MOUNTED: [&str; 4] = ["ConfigMap", "Secret", "PersistentVolumeClaim", "ServiceAccount"];

#[derive(Debug, Clone)]
pub struct Target {
    pub goal: Goal,
    /// One for each aspect.
    pub states: Vec<State>,
    /// Objects that the running template names, and that git no longer renders.
    needs: Vec<ObjectRef>,
    /// The same for keys of its ConfigMaps.
    needed_keys: Vec<(ObjectRef, String)>,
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
    pub fn calibrate(goal: Goal, head: &Scene) -> Result<Self, Refusal> {
        let mut states = Vec::new();
        for (aspect, fields) in goal.aspects.iter().zip(goal.observe(head)?) {
            let noise = match aspect.part {
                Part::Template | Part::Data => {
                    goal.render(aspect, head)?.noise(&head.world, &aspect.object, |object| aspect.part.of(object))?
                }
                _ => BTreeSet::new(),
            };
            states.push(State::new(aspect, fields, noise));
        }
        let mut target =
            Self { goal, states, needs: Vec::new(), needed_keys: Vec::new(), good: None, mirrors: Vec::new() };
        target.needs = target.renamed(head)?;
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
            let mut names: Vec<_> = images(template).map(|(name, _)| name).collect();
            names.rotate_left(template.items("/spec/initContainers").len().min(images(template).count()));
            let changed: Vec<_> = aspect.delta().into_iter().filter(|path| replaces_image(aspect, path)).collect();
            let main = names.iter().find(|name| changed.iter().any(|path| path.item() == Some(name)))?;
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
        }
        let render = scene.render(&self.goal.app)?;
        for needed in &self.needs {
            score.missing += usize::from(render.find(&scene.world, needed)?.is_none());
        }
        for (object, key) in &self.needed_keys {
            score.missing += usize::from(render.find(&scene.world, object)?.is_none_or(|map| !has_key(map, key)));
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
        let all = |side: fn(&Aspect) -> &Fields| {
            let mut aspects = self.aspects().zip(&observed);
            aspects.all(|((aspect, state), now)| state.held.iter().all(|path| now.agrees(side(aspect), path)))
        };
        Ok((all(|aspect| &aspect.failed), all(|aspect| &aspect.running)))
    }

    /// The history knows better than a guess what git rendered for the running template.
    pub fn learn(&mut self, head: &Scene, good: &Scene) -> Result<(), Refusal> {
        for ((aspect, state), then) in self.goal.aspects.iter().zip(&mut self.states).zip(self.goal.observe(good)?) {
            state.unseen = &then.differences(&aspect.running) - &then.differences(&state.head);
        }
        let (now, then) = (head.render(&self.goal.app)?, good.render(&self.goal.app)?);
        self.needs.clear();
        for object in then.objects(&head.world)?.iter().filter(|object| MOUNTED.contains(&object.kind())) {
            let named = self.held_values().any(|(running, _)| running.is_some_and(|name| name == object.name()));
            if named && now.find(&head.world, &object.reference())?.is_none() {
                self.needs.push(object.reference());
            }
            let templates = self.goal.aspects.iter().filter(|aspect| aspect.part == Part::Template);
            let is_named =
                |text: &str| templates.clone().any(|aspect| aspect.running.iter().any(|(_, value)| value == text));
            if let Some(current) = now.find(&head.world, &object.reference())?.filter(|_| is_named(object.name())) {
                let gone = keys(object).filter(|key| !has_key(current, key) && is_named(key));
                self.needed_keys.extend(gone.map(|key| (object.reference(), key.clone())));
            }
        }
        Ok(())
    }

    /// The running and the failed value of each field to restore.
    pub fn held_values(&self) -> impl Iterator<Item = (Option<&Value>, Option<&Value>)> {
        self.aspects().flat_map(|(a, state)| state.held.iter().map(|path| (a.running.get(path), a.failed.get(path))))
    }

    /// When the failed template names an object of the app, the running one probably named its predecessor.
    fn renamed(&self, head: &Scene) -> Result<Vec<ObjectRef>, Refusal> {
        let render = head.render(&self.goal.app)?;
        let mut needs = Vec::new();
        for object in render.objects(&head.world)?.iter().filter(|object| MOUNTED.contains(&object.kind())) {
            let earlier = self.held_values().filter(|(_, failed)| failed.is_some_and(|name| name == object.name()));
            let names = earlier.filter_map(|(running, _)| running?.as_str());
            needs.extend(names.map(|name| ObjectRef { name: name.into(), ..object.reference() }));
        }
        Ok(needs)
    }
}

impl State {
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

/// Of a ConfigMap or a Secret. A key with an empty value is there all the same.
fn keys(object: &Object) -> impl Iterator<Item = &String> {
    let maps = ["/data", "/stringData", "/binaryData"].into_iter().filter_map(|field| object.at(field).as_object());
    maps.flat_map(|map| map.keys())
}

fn has_key(object: &Object, key: &str) -> bool {
    keys(object).any(|known| known == key)
}

/// Whether the release gave another image to a container that both sides have.
fn replaces_image(aspect: &Aspect, path: &Path) -> bool {
    path.image().is_some_and(|image| aspect.running.text(&image).is_some() && aspect.failed.text(&image).is_some())
}

fn is_checksum(aspect: &Aspect, path: &Path) -> bool {
    let Some(value) = aspect.failed.get(path).and_then(Value::as_str) else { return false };
    let hex = value.len() >= 32 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Kustomize's name suffix: ten characters of an alphabet without 0, 1, 3, a and e.
    let suffix = value.rsplit_once('-').map(|(_, suffix)| suffix);
    let generated = suffix.is_some_and(|s| s.len() == 10 && s.chars().all(|c| "2456789bcdfghkmt".contains(c)));
    aspect.part == Part::Template && ((hex && path.starts_with(&["metadata", "annotations"])) || generated)
}

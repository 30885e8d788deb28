//! What the running pods need from the other objects of their app, and what a revert must therefore bring back too.

use std::collections::BTreeSet;

use super::goal::Part;
use super::scene::{Render, World};
use super::target::{Score, Target, is_generated};
use super::wiring::Wiring;
use crate::manifest::{Fields, Path};
use crate::model::{Json, Object, ObjectRef, Refusal};

/// Kinds that a pod names and cannot start without, or that make a Secret of their own name.
const MOUNTED: [&str; 7] = [
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "ServiceAccount",
    "SecretProviderClass",
    "ExternalSecret",
    "SealedSecret",
];

#[derive(Debug, Clone, Default)]
pub struct Needs {
    objects: Vec<Need>,
    /// Keys that the running template names, and that their ConfigMap or Secret has lost.
    keys: Vec<(ObjectRef, String)>,
    wiring: Wiring,
}

/// An object that the running template names, and that git no longer renders under that name.
#[derive(Debug, Clone)]
struct Need {
    object: ObjectRef,
    /// What it held, if a commit shows that, and the fields that may differ from it.
    content: Option<(Fields, BTreeSet<Path>)>,
}

impl Needs {
    /// When the failed template names an object of the app, the running one probably named its predecessor.
    pub fn guessed(world: &World, target: &Target, now: &Render) -> Result<Self, Refusal> {
        let mut objects = Vec::new();
        for object in now.objects(world)?.iter().filter(|object| mounted_as(object) == Some(object.name())) {
            let earlier = target.held_values().filter(|(_, failed)| failed.is_some_and(|name| name == object.name()));
            let names = earlier.filter_map(|(running, _)| running?.as_str());
            let need =
                |name: &str| Need { object: ObjectRef { name: name.into(), ..object.reference() }, content: None };
            objects.extend(names.map(need));
        }
        Ok(Self { objects, ..Self::default() })
    }

    /// From the renders of the last good commit, of the release and of HEAD.
    pub fn learned(world: &World, target: &Target, [then, shipped, now]: [&Render; 3]) -> Result<Self, Refusal> {
        let templates = target.goal.aspects.iter().filter(|aspect| aspect.part == Part::Template);
        let is_named = |text: &str| templates.clone().any(|it| it.running.iter().any(|(_, value)| value == text));
        let mut needs = Self { wiring: Wiring::learn(world, target, [then, shipped, now])?, ..Self::default() };
        for object in then.objects(world)? {
            let (reference, current) = (object.reference(), now.find(world, &object.reference())?);
            let Some(name) = mounted_as(object).filter(|name| is_named(name)) else { continue };
            let is_held = target.held_values().any(|(running, _)| running.is_some_and(|running| running == name));
            if let Some(current) = current.filter(|current| mounted_as(current) == Some(name)) {
                let gone = keys(object).filter(|key| !has_key(current, key) && is_named(key));
                needs.keys.extend(gone.map(|key| (reference.clone(), key.clone())));
            } else if is_held && !is_provided(now.objects(world)?, object, name) {
                let mut free = then.noise(world, &reference, whole)?;
                // What somebody has changed in its successor since is theirs to keep.
                for later in shipped.changes(world, now)?.iter().filter(|later| later.kind == reference.kind) {
                    if shipped.find(world, later)?.is_some() && now.find(world, later)?.is_some() {
                        free.extend(shipped.differences(world, now, later)?);
                    }
                }
                needs.objects.push(Need { object: reference, content: Some((whole(object), free)) });
            }
        }
        Ok(needs)
    }

    /// The objects that come back by name alone, since no commit shows what they held.
    pub fn unconfirmed(&self) -> impl Iterator<Item = &ObjectRef> {
        let by_name = self.objects.iter().filter(|need| need.content.is_none()).map(|need| &need.object);
        by_name.filter(|object| !is_generated(&object.name))
    }

    pub fn score(&self, world: &World, render: &Render, score: &mut Score) -> Result<(), Refusal> {
        for Need { object, content } in &self.objects {
            match (render.find(world, object)?, content) {
                (None, _) => score.missing += 1,
                (Some(_), None) => {}
                (Some(found), Some((then, free))) => {
                    for path in &whole(found).differences(then) - free {
                        *(if path.starts_with(&["metadata"]) { &mut score.strays } else { &mut score.missing }) += 1;
                    }
                }
            }
        }
        for (object, key) in &self.keys {
            score.missing += usize::from(render.find(world, object)?.is_none_or(|map| !has_key(map, key)));
        }
        score.missing += self.wiring.unmet(world, render)?;
        Ok(())
    }

    /// Whether the release's changes to this ConfigMap or Secret are taken back key by key.
    pub fn restores(&self, object: &ObjectRef) -> bool {
        self.wiring.restores(object)
    }
}

fn whole(object: &Object) -> Fields {
    Fields::of(object.value())
}

/// The name by which a pod asks for this object, or for the Secret that it makes.
fn mounted_as(object: &Object) -> Option<&str> {
    let made = match object.kind() {
        "ExternalSecret" => object.text("/spec/target/name"),
        "Certificate" => object.text("/spec/secretName"),
        _ => None,
    };
    made.or_else(|| MOUNTED.contains(&object.kind()).then(|| object.name()))
}

/// Whether one of `objects` takes the place of `former`. Any maker of a Secret will do for another.
fn is_provided(objects: &[Object], former: &Object, name: &str) -> bool {
    let is_secret = |object: &Object| object.kind().ends_with("Secret") || object.kind() == "Certificate";
    let is_alike = |object: &&Object| object.kind() == former.kind() || (is_secret(object) && is_secret(former));
    objects.iter().filter(is_alike).any(|object| mounted_as(object) == Some(name))
}

/// Of a ConfigMap or a Secret. A key with an empty value is there all the same.
pub fn keys(object: &Object) -> impl Iterator<Item = &String> {
    let maps = ["/data", "/stringData", "/binaryData"].into_iter().filter_map(|field| object.at(field).as_object());
    maps.flat_map(|map| map.keys())
}

fn has_key(object: &Object, key: &str) -> bool {
    keys(object).any(|known| known == key)
}

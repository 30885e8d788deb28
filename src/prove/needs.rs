//! What the running pods need from the other objects of their app, and what a revert must therefore bring back too.

use std::collections::BTreeSet;

use serde_json::Value;

use super::goal::Part;
use super::scene::{Render, World};
use super::target::{Score, State, Target, is_generated};
use crate::manifest::{Fields, Path};
use crate::model::{Json, Kind, Object, ObjectRef, Refusal};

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
    /// A Service's ports that moved with those of the pods.
    ports: Vec<(ObjectRef, Path, Value)>,
    /// A ConfigMap's stem, key and running value, behind a checksum that can no longer show them.
    settings: Vec<(String, String, Value)>,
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
        let mut needs = Self::default();
        for object in then.objects(world)? {
            let (reference, current) = (object.reference(), now.find(world, &object.reference())?);
            if let Some(current) = current.filter(|_| object.kind() == "Service") {
                needs.ports.extend(moved_ports(target, object, current).map(|(at, to)| (reference.clone(), at, to)));
            }
            let Some(name) = mounted_as(object).filter(|name| is_named(name)) else { continue };
            if object.is(Kind::CONFIG_MAP) && target.states.iter().any(State::has_lost_a_checksum) {
                let [failed, current] = [shipped, now].map(|render| data(world, render, stem(name)));
                let (running, failed, current) = (object.at("/data"), failed?, current?);
                let keys = [running, failed].into_iter().filter_map(Value::as_object).flat_map(|data| data.keys());
                let held = keys.filter(|key| running[key] != failed[key] && current[key] == failed[key]);
                needs.settings.extend(held.map(|key| (stem(name).into(), key.clone(), running[key].clone())));
            }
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
        for (service, path, port) in &self.ports {
            score.missing +=
                usize::from(render.find(world, service)?.is_none_or(|it| whole(it).get(path) != Some(port)));
        }
        for (name, key, value) in &self.settings {
            score.missing += usize::from(data(world, render, name)?[key] != *value);
        }
        Ok(())
    }
}

/// A name without the hash that Kustomize gave it.
fn stem(name: &str) -> &str {
    name.rsplit_once('-').filter(|_| is_generated(name)).map_or(name, |(stem, _)| stem)
}

fn data<'a>(world: &World, render: &'a Render, name: &str) -> Result<&'a Value, Refusal> {
    let map = render.objects(world)?.iter().find(|object| object.is(Kind::CONFIG_MAP) && stem(object.name()) == name);
    Ok(map.map_or(&Value::Null, |map| map.at("/data")))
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

/// Each `targetPort` that went from a port of the running pods to one that only the failed pods have.
fn moved_ports(target: &Target, then: &Object, now: &Object) -> impl Iterator<Item = (Path, Value)> {
    let is_port = |path: &Path| path.keys().any(|key| key == "ports");
    let held = target.aspects().flat_map(|(aspect, state)| state.held.iter().map(move |path| (aspect, path)));
    let ports: Vec<_> = held.filter(|(_, path)| is_port(path)).collect();
    let was_running = |value| ports.iter().any(|(aspect, path)| aspect.running.get(path) == Some(value));
    let has_failed = |value| ports.iter().any(|(aspect, path)| aspect.failed.get(path) == Some(value));
    let (then, now) = (whole(then), whole(now));
    let moved = then.iter().filter(|(path, port)| {
        path.keys().last() == Some("targetPort")
            && was_running(*port)
            && now.get(path).is_some_and(|new| new != *port && has_failed(new))
    });
    moved.map(|(path, port)| (path.clone(), port.clone())).collect::<Vec<_>>().into_iter()
}

/// Of a ConfigMap or a Secret. A key with an empty value is there all the same.
fn keys(object: &Object) -> impl Iterator<Item = &String> {
    let maps = ["/data", "/stringData", "/binaryData"].into_iter().filter_map(|field| object.at(field).as_object());
    maps.flat_map(|map| map.keys())
}

fn has_key(object: &Object, key: &str) -> bool {
    keys(object).any(|known| known == key)
}

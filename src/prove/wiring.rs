//! Single values of other objects that the release changed with its pods: a Service's port, a key behind a checksum.

use serde_json::Value;

use super::goal::Part;
use super::scene::{Render, World};
use super::target::{Target, is_generated};
use crate::model::{Json, Object, ObjectRef, Refusal};
use crate::yaml;

#[derive(Debug, Clone, Default)]
pub struct Wiring {
    /// A Service, the index of one of its ports, and where that must lead.
    ports: Vec<(ObjectRef, usize, Value)>,
    /// A ConfigMap or Secret, a key, and what that must hold.
    settings: Vec<(ObjectRef, String, Value)>,
}

impl Wiring {
    pub fn learn(world: &World, target: &Target, [then, shipped, now]: [&Render; 3]) -> Result<Self, Refusal> {
        let mut wiring = Self::default();
        for object in then.objects(world)? {
            let name = object.reference();
            if object.kind() == "Service" {
                let others = now.objects(world)?;
                let ports = now.find(world, &name)?.map(|current| moved_ports(target, object, current, others));
                wiring.ports.extend(ports.into_iter().flatten().map(|(index, port)| (name.clone(), index, port)));
            } else if ["ConfigMap", "Secret"].contains(&object.kind()) && lost_its_checksum(target, object.name()) {
                let Some((failed, current)) = like(world, shipped, &name)?.zip(like(world, now, &name)?) else {
                    continue;
                };
                // A checksum that has moved is of an object that has.
                if failed != current {
                    let settings = taken_back(object, failed, current);
                    wiring.settings.extend(settings.map(|(key, value)| (name.clone(), key, value)));
                }
            }
        }
        Ok(wiring)
    }

    pub fn restores(&self, object: &ObjectRef) -> bool {
        self.settings.iter().any(|(name, ..)| name == object)
    }

    pub fn unmet(&self, world: &World, render: &Render) -> Result<usize, Refusal> {
        let mut unmet = 0;
        for (service, index, wanted) in &self.ports {
            let port = render.find(world, service)?.and_then(|service| service.items("/spec/ports").get(*index));
            unmet += usize::from(port.map(leads_to) != Some(wanted));
        }
        for (name, key, wanted) in &self.settings {
            unmet += usize::from(like(world, render, name)?.is_none_or(|object| setting(object, key) != wanted));
        }
        Ok(unmet)
    }
}

fn leads_to(port: &Value) -> &Value {
    port.get("targetPort").unwrap_or(&port["port"])
}

/// The ports of a Service for the failed pods alone that went from a running pod's port to a failed one's.
fn moved_ports(target: &Target, then: &Object, now: &Object, others: &[Object]) -> Vec<(usize, Value)> {
    let selects = |object: &&Object| {
        let mut selector = now.at("/spec/selector").as_object().into_iter().flatten();
        let labels = object.pod_template().map(|template| &template["metadata"]["labels"]);
        labels.is_some_and(|labels| selector.all(|(key, value)| labels[key] == *value))
    };
    let failed =
        |object: &Object| target.goal.aspects.iter().any(|aspect| aspect.object.is_namesake(&object.reference()));
    let selected: Vec<_> = others.iter().filter(selects).collect();
    if selected.is_empty() || !selected.into_iter().all(failed) {
        return Vec::new();
    }
    let held = target.aspects().flat_map(|(aspect, state)| state.held.iter().map(move |path| (aspect, path)));
    let held: Vec<_> = held.filter(|(_, path)| path.keys().any(|key| key == "ports")).collect();
    let has_moved = |old, new| {
        held.iter().any(|(aspect, path)| aspect.running.get(path) == Some(old))
            && held.iter().any(|(aspect, path)| aspect.failed.get(path) == Some(new))
    };
    let earlier = then.items("/spec/ports");
    let moved = now.items("/spec/ports").iter().enumerate().filter_map(|(index, port)| {
        let old = leads_to(earlier.iter().find(|old| old["name"] == port["name"]).or(earlier.get(index))?);
        (old != leads_to(port) && has_moved(old, leads_to(port))).then(|| (index, old.clone()))
    });
    moved.collect()
}

/// Whether the running pods read this object, under a generated name or a checksum that a later commit has moved.
fn lost_its_checksum(target: &Target, name: &str) -> bool {
    target.aspects().filter(|(aspect, _)| aspect.part == Part::Template).any(|(aspect, state)| {
        state.lost_checksums().any(|path| match is_generated(name) {
            true => aspect.running.get(path).is_some_and(|value| value == name),
            false => path.starts_with(&["metadata"]) && aspect.running.reads_config(name),
        })
    })
}

/// The object of this name, whatever hash Kustomize gave it.
fn like<'a>(world: &World, render: &'a Render, name: &ObjectRef) -> Result<Option<&'a Object>, Refusal> {
    fn stem(name: &str) -> &str {
        name.rsplit_once('-').filter(|_| is_generated(name)).map_or(name, |(stem, _)| stem)
    }
    Ok(render.objects(world)?.iter().find(|it| it.kind() == name.kind && stem(it.name()) == stem(&name.name)))
}

fn setting<'a>(object: &'a Object, key: &str) -> &'a Value {
    object.at("/stringData").get(key).unwrap_or(&object.at("/data")[key])
}

/// Each key as it would be without the release. In a file, that goes line by line.
fn taken_back<'a>(running: &'a Object, failed: &'a Object, now: &'a Object) -> impl Iterator<Item = (String, Value)> {
    super::needs::keys(running).chain(super::needs::keys(failed)).filter_map(move |key| {
        let sides = [running, failed, now].map(|object| setting(object, key));
        let value = match (sides, sides.map(Value::as_str)) {
            ([running, failed, _], _) if running == failed => return None,
            ([running, failed, now], _) if now == failed => running.clone(),
            (_, [Some(running), Some(failed), Some(now)])
                if [running, failed, now].iter().all(|it| it.ends_with('\n')) =>
            {
                let undos = yaml::undo_lines(now, failed, running);
                yaml::apply(now, undos.iter().map(|undo| &undo.splice)).filter(|undone| undone != now)?.into()
            }
            _ => return None,
        };
        Some((key.clone(), value))
    })
}

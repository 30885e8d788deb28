//! When the line to revert is shared: the same effect, from a file that only the failed environment reads.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::{Map, Value, json};

use super::change::{Change, File, Operation};
use super::history::{inputs, is_template};
use crate::manifest::Path;
use crate::model::{Image, ImageChange, Json, Kind, Object, Place, Refusal, file_name, join, parent};
use crate::prove::{Render, Scene, Target, release};
use crate::trace::Layout;
use crate::yaml::{self, Step};

/// Sets of changes to try in turn, the most natural first. `shared` is HEAD with the shared edit.
pub fn propose(
    head: &Scene,
    shared: &Scene,
    target: &Target,
    taken: &BTreeSet<Place>,
) -> Result<Vec<Vec<Change>>, Refusal> {
    let mut attempts = Vec::new();
    let lineage = target.goal.lineage(head)?;
    for (before, after) in lineage.iter().zip(target.goal.lineage(shared)?) {
        let own = |render: &Render, place: &Place| {
            let at = render.inputs.checkouts.iter().find(|at| at.holds(place) && at.branch.is_some());
            let file = at.filter(|_| !taken.contains(place)).map(|at| File::read(head.world.git, at, &place.path));
            file.transpose().map(|file| file.filter(|file| !file.is_encrypted()))
        };
        for layout in before.plan.layouts() {
            match layout {
                Layout::Kustomize { file } => {
                    let wanted = |object: &Object| {
                        let reference = object.reference();
                        let aspects = target.goal.aspects.iter().map(|aspect| &aspect.object);
                        aspects.into_iter().any(|o| o.kind == reference.kind && o.name == reference.name)
                            || lineage.iter().any(|r| r.app.reference() == reference || r.lookups.contains(object))
                    };
                    if let Some(file) = own(before, &file)? {
                        attempts.extend(kustomize(head, before, &after, &file, &wanted)?);
                    }
                }
                Layout::Helm { values, .. } => {
                    let mut homes = Vec::new();
                    let is_defaults = |file: &&Place| {
                        release::git_chart(before).is_some_and(|chart| {
                            join(&chart.path, "values.yaml").is_ok_and(|defaults| defaults == file.path)
                        })
                    };
                    for place in values.iter().rev().filter(|file| !is_defaults(file)) {
                        homes.extend(own(before, place)?.map(|file| (file, 0, Vec::new())));
                    }
                    homes.extend(inline_values(head, before, taken)?);
                    let mut patchers = Vec::new();
                    for parent in before.parent.iter().filter(|_| before.app.is(Kind::HELM_RELEASE)) {
                        for layout in parent.plan.layouts() {
                            if let Layout::Kustomize { file } = layout {
                                patchers.extend(own(parent, &file)?);
                            }
                        }
                    }
                    for settings in helm_settings(head, shared, before, &after, target)? {
                        for (file, document, prefix) in &homes {
                            let set = |(keys, value): &Setting| {
                                let path = [&prefix[..], &yaml::keys(keys.iter().map(String::as_str))].concat();
                                Change::new(file, Operation::Set { document: *document, path, value: value.clone() })
                            };
                            attempts.push(settings.iter().map(set).collect());
                        }
                        for file in &patchers {
                            attempts.push(
                                settings.iter().map(|setting| values_patch(file, &before.app, setting)).collect(),
                            );
                        }
                    }
                }
                Layout::Directory { .. } | Layout::Command { .. } => {}
            }
        }
    }
    attempts.retain(|changes: &Vec<Change>| !changes.is_empty());
    Ok(attempts)
}

/// An override may change the failed app only as the shared edit would have.
pub fn within(head: &Scene, shared: &Scene, tried: &Scene, target: &Target) -> Result<bool, Refusal> {
    let (world, app) = (&head.world, &target.goal.app);
    let (before, allowed, after) = (head.render(app)?, shared.render(app)?, tried.render(app)?);
    for object in before.changes(world, &after)? {
        let mut changed: BTreeSet<Path> = before.differences(world, &after, &object)?;
        // The target judges the pods, and knows that a null is as good as nothing.
        if object.kind == target.goal.subject.kind && object.name == target.goal.subject.name {
            changed.retain(|path| !path.starts_with(&["spec", "template"]));
        }
        if !changed.is_disjoint(&allowed.differences(world, &after, &object)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn kustomize(
    head: &Scene,
    before: &Render,
    after: &Render,
    file: &Arc<File>,
    wanted: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Vec<Change>>, Refusal> {
    let own = yaml::documents(file.bytes.as_deref().unwrap_or_default()).unwrap_or_default().pop().unwrap_or_default();
    let append = |key, value| Change::new(file, Operation::Append { document: 0, path: yaml::keys([key]), value });
    // A kustomization's patches and generators run before its own prefix and suffix are added.
    let inner_name = |name: &str| {
        let name = name.strip_prefix(own.text("/namePrefix").unwrap_or_default()).unwrap_or(name);
        name.strip_suffix(own.text("/nameSuffix").unwrap_or_default()).unwrap_or(name).to_owned()
    };
    let (mut by_field, mut small_patches, mut whole_patches) = (Vec::new(), Vec::new(), Vec::new());
    let (old_objects, new_objects) = (before.objects(&head.world)?, after.objects(&head.world)?);
    let mut generated = Vec::new();
    for old in old_objects.iter().filter(|object| object.is(Kind::CONFIG_MAP) && !new_objects.contains(object)) {
        let stem = |object: &Object| object.name().rsplit_once('-').map(|(stem, _)| stem.to_owned());
        let successor = |new: &&Object| new.is(Kind::CONFIG_MAP) && new.name() != old.name() && stem(new) == stem(old);
        let Some((new, stem)) = new_objects.iter().find(successor).zip(stem(old)) else { continue };
        // A merge cannot take a key away.
        let loses = old.at("/data").as_object().into_iter().flatten().any(|(key, _)| new.at("/data")[key].is_null());
        let data = new.at("/data").as_object().into_iter().flatten();
        let data = data.filter(|(key, value)| loses || old.at("/data")[key] != **value);
        let literals: Vec<_> =
            data.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())).collect();
        by_field.push(append(
            "configMapGenerator",
            json!({"name": inner_name(&stem), "behavior": if loses { "replace" } else { "merge" }, "literals": literals}),
        ));
        generated.push(new.name());
    }
    for old in old_objects.iter().filter(|object| wanted(object)) {
        let Some(new) = after.find(&head.world, &old.reference())? else { continue };
        let [running, failed] = [new, old].map(|object| object.at(object.template_pointer()));
        for change in ImageChange::between(running, failed) {
            if let Some((running, failed)) = change.running.zip(change.failed) {
                by_field.extend(image(file, &own, Image::parse(&running), Image::parse(&failed)));
            }
        }
        let operations = serde_json::to_value(json_patch::diff(old.value(), new.value())).unwrap_or_default();
        let operations = operations.items("").iter().filter(|op| !generated.iter().any(|name| op["value"] == *name));
        let (whole, is_image): (Vec<_>, _) =
            (operations.collect(), |op: &Value| op.text("/path").is_some_and(|p| p.ends_with("/image")));
        let patch = |operations: Vec<&Value>| {
            let target = json!({"kind": old.kind(), "name": inner_name(old.name())});
            (!operations.is_empty())
                .then(|| append("patches", json!({"target": target, "patch": yaml::to_string(&json!(operations))})))
        };
        small_patches.extend(patch(whole.iter().copied().filter(|op| !is_image(op)).collect()));
        whole_patches.extend(patch(whole));
    }
    let generators = by_field
        .iter()
        .filter(|change| matches!(&change.operation, Operation::Append { value, .. } if value["behavior"].is_string()));
    whole_patches.extend(generators.cloned());
    Ok(vec![[by_field, small_patches].concat(), whole_patches])
}

/// Changes the kustomization's entry for an image, or gives it one.
fn image(file: &Arc<File>, own: &Value, running: Image, failed: Image) -> Vec<Change> {
    let parts = [
        ("newName", Some(running.name).filter(|name| *name != failed.name)),
        ("newTag", running.tag),
        ("digest", running.digest),
    ];
    let parts = parts.into_iter().filter_map(|(key, value)| Some((key, Value::from(value?))));
    let names_it = |entry: &Value| entry.text("/newName").or(entry.text("/name")) == Some(failed.name);
    match own.items("/images").iter().position(names_it) {
        Some(index) => {
            let path = |key: &str| vec![Step::Key("images".into()), Step::Index(index), Step::Key(key.into())];
            parts
                .map(|(key, value)| Change::new(file, Operation::Set { document: 0, path: path(key), value }))
                .collect()
        }
        None => {
            let value = [("name", failed.name.into())].into_iter().chain(parts).collect();
            vec![Change::new(file, Operation::Append { document: 0, path: yaml::keys(["images"]), value })]
        }
    }
}

/// A file, the document in it and the path in that where Helm values can go.
type Home = (Arc<File>, usize, Vec<Step>);

/// The app's own manifest, as a place for values.
fn inline_values(head: &Scene, render: &Render, taken: &BTreeSet<Place>) -> Result<Vec<Home>, Refusal> {
    let (app, Some(parent)) = (&render.app, &render.parent) else { return Ok(Vec::new()) };
    let mut homes = Vec::new();
    for (file, document) in
        super::manifests_of(head, parent, app)?.into_iter().filter(|(file, _)| !taken.contains(&file.place))
    {
        if app.is(Kind::HELM_RELEASE) {
            homes.push((file, document, yaml::keys(["spec", "values"])));
            continue;
        }
        let listed = app
            .items("/spec/sources")
            .iter()
            .position(|source| source.text("/ref").is_none() || source["helm"].is_object());
        let (mut path, source) = match listed {
            Some(index) => (
                [yaml::keys(["spec", "sources"]), vec![Step::Index(index)]].concat(),
                &app.items("/spec/sources")[index],
            ),
            None => (yaml::keys(["spec", "source"]), app.at("/spec/source")),
        };
        let is_text = source.text("/helm/values").is_some() && source.at("/helm/valuesObject").is_null();
        path.extend(yaml::keys(["helm", if is_text { "values" } else { "valuesObject" }]));
        homes.push((file, document, path));
    }
    Ok(homes)
}

type Setting = (Vec<String>, Value);

/// Sets a value of a HelmRelease from the kustomization that includes it.
fn values_patch(file: &Arc<File>, release: &Object, (keys, value): &Setting) -> Change {
    let values = keys.iter().rfold(value.clone(), |inner, key| json!({key: inner}));
    let patch = json!({
        "apiVersion": release.at("/apiVersion"), "kind": release.kind(),
        "metadata": {"name": release.name()}, "spec": {"values": values},
    });
    let value = json!({"target": {"kind": release.kind(), "name": release.name()}, "patch": yaml::to_string(&patch)});
    Change::new(file, Operation::Append { document: 0, path: yaml::keys(["patches"]), value })
}

/// Alternative sets of values that may do what the shared edit does.
fn helm_settings(
    head: &Scene,
    shared: &Scene,
    before: &Render,
    after: &Render,
    target: &Target,
) -> Result<Vec<Vec<Setting>>, Refusal> {
    let load = |scene: &Scene, file: &Place| -> Result<Value, Refusal> {
        Ok(yaml::documents(&scene.read(before, file)?.unwrap_or_default())
            .unwrap_or_default()
            .pop()
            .unwrap_or_default())
    };
    let chart = release::git_chart(before);
    let (mut copied, mut guessed) = (Vec::new(), Vec::new());
    for file in shared.overlay.keys().filter(|file| before.inputs.files.contains(file) && !is_template(&file.path)) {
        // A subchart's values stand under its name or alias in the parent's.
        let beside = |name| Ok::<_, Refusal>(Place { path: join(parent(&file.path), name)?, ..file.clone() });
        let mut prefixes = vec![Vec::new()];
        if let Some(chart) = chart.as_ref().filter(|chart| chart.path != parent(&file.path))
            && let Some(name) = load(head, &beside("Chart.yaml")?)?.text("/name")
        {
            let top = load(head, &Place { path: join(&chart.path, "Chart.yaml")?, ..chart.clone() })?;
            let aliases =
                top.items("/dependencies").iter().filter(|d| d["name"] == name).filter_map(|d| d.text("/alias"));
            prefixes = aliases.chain([name]).map(|name| vec![name.to_owned()]).collect();
        }
        for prefix in prefixes {
            if file_name(&file.path) == "Chart.yaml" {
                let keys = version_keys(head, target, parent(&file.path), &load(head, &beside("values.yaml")?)?)?;
                let version = yaml::parse(&String::from_utf8_lossy(&shared.read(before, file)?.unwrap_or_default()))
                    .unwrap_or_default();
                let version = version.first().and_then(|root| root.text(&["appVersion"])).map(str::to_owned);
                guessed.extend(keys.into_iter().map(|keys| ([prefix.clone(), keys].concat(), version.clone())));
            } else {
                differing(&load(head, file)?, &load(shared, file)?, prefix, &mut copied);
            }
        }
    }
    if before.app.is(Kind::HELM_RELEASE) {
        differing(&release::values(head, before)?, &release::values(shared, after)?, Vec::new(), &mut copied);
    }

    let tags = target.aspects().flat_map(|(aspect, state)| {
        state
            .held
            .iter()
            .filter(|path| path.to_string().ends_with("(tag)"))
            .filter_map(|path| aspect.running.text(path))
    });
    let tags: BTreeSet<_> = tags.map(Some).chain([None]).collect();
    let with = |tag: &Option<String>| {
        let guesses = guessed
            .iter()
            .filter_map(|(keys, version)| Some((keys.clone(), json!(tag.as_ref().or(version.as_ref())?))));
        copied.iter().cloned().chain(guesses).collect::<Vec<_>>()
    };
    let mut alternatives: Vec<_> = tags.iter().map(with).collect();
    alternatives.dedup();
    Ok(alternatives)
}

/// The values that a chart may prefer to its `appVersion`.
fn version_keys(
    head: &Scene,
    target: &Target,
    chart: &str,
    defaults: &Value,
) -> Result<BTreeSet<Vec<String>>, Refusal> {
    static VALUE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\.Values\.([\w.]+)").ok());
    let mut keys = BTreeSet::from([vec!["image".to_owned(), "tag".to_owned()]]);
    let mut unset = Vec::new();
    differing(&Value::Object(Map::new()), defaults, Vec::new(), &mut unset);
    let is_version = |key: &String| ["tag", "version"].iter().any(|word| key.to_lowercase().ends_with(word));
    let unset = unset.into_iter().filter(|(_, value)| value.is_null() || value == "").map(|(path, _)| path);
    keys.extend(unset.filter(|path| path.last().is_some_and(is_version)));
    let inputs = inputs(&target.goal, head)?;
    for file in inputs.files.iter().filter(|file| file.path.starts_with(chart) && is_template(&file.path)) {
        let Some(at) = inputs.checkouts.iter().find(|at| at.holds(file)) else { continue };
        let text = File::read(head.world.git, at, &file.path)?.text.clone().unwrap_or_default();
        let mentions = text
            .lines()
            .filter(|line| line.contains("AppVersion"))
            .flat_map(|line| VALUE.iter().flat_map(|v| v.captures_iter(line)));
        let mentions = mentions.map(|mention| mention[1].split('.').map(str::to_owned).collect::<Vec<_>>());
        keys.extend(mentions.filter(|path| path.last().is_some_and(is_version)));
    }
    Ok(keys)
}

/// What turns `from` into `to` when Helm merges it in: lists go whole, and null deletes.
fn differing(from: &Value, to: &Value, path: Vec<String>, found: &mut Vec<Setting>) {
    let empty = Map::new();
    match (from.as_object(), to.as_object()) {
        (from_map, Some(to_map)) if !to_map.is_empty() || from_map.is_some() => {
            let from_map = from_map.unwrap_or(&empty);
            for key in from_map.keys().chain(to_map.keys()).collect::<BTreeSet<_>>() {
                if from_map.get(key) != to_map.get(key) {
                    differing(&from[key], &to[key], [path.clone(), vec![key.clone()]].concat(), found);
                }
            }
        }
        _ if path.is_empty() => {}
        _ => found.push((path, to.clone())),
    }
}

//! Reads from the renders what merging will do to the pods, and what it leaves.

use std::collections::BTreeSet;

use super::Trial;
use crate::apps::Manifests;
use crate::manifest::{Difference, diff};
use crate::model::{Consequences, ImageChange, Object, ObjectRef, Refusal};
use crate::release::{ExpectedApp, Kinds, Role, references};

pub fn of(trial: &Trial) -> Result<Consequences, Refusal> {
    let kinds = Kinds::new(trial.head.world.config);
    let mut found = Consequences { other_files: other_files(trial)?, ..Consequences::default() };
    for (app, after) in trial.expected.apps().iter().zip(trial.rendered) {
        let (live, replaced) =
            (app.environment.as_live().map(|it| it.object.reference()), replaced(&kinds, app, after));
        if app.role != Role::Failed && !app.head.changes(after).is_empty() {
            found.carriers.extend(live.clone());
        }
        match app.role {
            Role::Other => found.replaces_elsewhere |= !replaced.is_empty(),
            Role::Above | Role::Failed => found.replaced.extend(replaced),
        }
        if let (Role::Failed, Some(live)) = (app.role, live) {
            let templates =
                app.pods.iter().filter_map(|it| after.get(it)?.pod_template().zip(app.head.get(it)?.pod_template()));
            let images = templates.flat_map(|(running, failed)| ImageChange::between(running, failed));
            found.images.extend(images.map(|image| (live.clone(), image)));
            found.changed_in_place.extend(changed_in_place(&kinds, app));
            found.kept_counts.extend(kept_counts(&kinds, app, after));
        }
    }
    Ok(found)
}

/// The workloads that did not fail and get another pod template. A generated name is part of the template.
fn replaced(kinds: &Kinds, app: &ExpectedApp, after: &Manifests) -> Vec<ObjectRef> {
    let all: Vec<_> = after.objects().collect();
    let renamed: BTreeSet<_> =
        after.iter().map(|(name, _)| name).filter(|name| app.head.written(name) != after.written(name)).collect();
    let is_replaced = |name: &ObjectRef, then: &Object| {
        let templates = app.head.get(name).and_then(Object::pod_template).zip(then.pod_template());
        templates.is_some_and(|(old, new)| {
            !diff(old, new).is_empty()
                || (!renamed.is_empty() && references::used_by(kinds, then, &all).iter().any(|it| renamed.contains(it)))
        })
    };
    let healthy = after.iter().filter(|(name, _)| !app.pods.contains(name) && !name.kind.ends_with("Job"));
    healthy.filter(|(name, then)| is_replaced(name, then)).map(|(name, _)| name.clone()).collect()
}

fn changed_in_place(kinds: &Kinds, app: &ExpectedApp) -> BTreeSet<ObjectRef> {
    let all: Vec<_> = app.good.objects().collect();
    let pods = app.pods.iter().filter_map(|name| app.good.get(name));
    let has_changed = |name: &ObjectRef| {
        !app.pods.contains(name)
            && app.good.written(name) == app.bad.written(name)
            && differences(name, [&app.good, &app.bad]).iter().any(|it| !it.path.starts_with(&["metadata"]))
    };
    pods.flat_map(|pods| references::used_by(kinds, pods, &all)).filter(has_changed).collect()
}

fn kept_counts(kinds: &Kinds, app: &ExpectedApp, after: &Manifests) -> Vec<ObjectRef> {
    let Some(widest) = &app.widest else { return Vec::new() };
    let keeps_one = |name: &ObjectRef| {
        let is_count = |it: &Difference| kinds.counts(&name.kind).iter().any(|field| it.path.keys().eq(field));
        differences(name, [widest, after]).iter().any(is_count)
    };
    widest.changes(after).into_iter().filter(keeps_one).collect()
}

fn differences(name: &ObjectRef, [ours, theirs]: [&Manifests; 2]) -> Vec<Difference> {
    ours.get(name).zip(theirs.get(name)).map(|(ours, theirs)| diff(ours.value(), theirs.value())).unwrap_or_default()
}

fn other_files(trial: &Trial) -> Result<Vec<String>, Refusal> {
    let (mut files, mut inputs) = (BTreeSet::new(), Vec::new());
    for release in trial.expected.releases() {
        let Some(history) = release.history() else { continue };
        files.extend(&history.files);
        inputs.extend([trial.head.render(release.app())?.all_inputs(), history.good_inputs.clone()]);
    }
    let edited = &trial.edited.version.overlay;
    files.retain(|file| !edited.contains_key(*file) && !inputs.iter().any(|it| it.depends_on(file)));
    Ok(files.into_iter().map(|file| file.path.clone()).collect())
}

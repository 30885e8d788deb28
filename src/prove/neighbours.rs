//! Warns where the release also changed an app beside the failed one, in something that the running pods depend on.

use std::collections::BTreeSet;

use super::Trial;
use crate::apps::{App, Environment, Manifests, Noise, Scene};
use crate::model::text::{code, list};
use crate::model::{Concern, Findings, Json, Object, ObjectRef, Refusal, Warning};
use crate::release::references::{self, Target};
use crate::release::{ExpectedApp, Kinds, Release};
use crate::trace;

pub fn warn(trial: &Trial, findings: &mut Findings) -> Result<(), Refusal> {
    let (head, world) = (trial.head, &trial.head.world);
    for release in trial.expected.releases() {
        let number = trial.expected.position(&Environment::live(world, release.app().clone()));
        let Some((number, history)) = number.zip(release.history()) else { continue };
        let (own, inputs) = (&trial.expected.apps()[number], head.render(release.app())?.all_inputs());
        let is_foreign = |file: &&_| !inputs.depends_on(file) && !history.good_inputs.depends_on(file);
        let foreign: Vec<_> = history.between.iter().filter(is_foreign).collect();
        if foreign.is_empty() {
            continue;
        }
        let good = head.at(history.good.clone());
        for app in beside(trial, release, own, &trial.rendered[number]) {
            let Ok(render) = head.render(&app) else { continue };
            if !foreign.iter().any(|file| render.inputs.depends_on(file) || render.inputs.lists(file)) {
                continue;
            }
            let Some(sides) = objects(&good, &app).zip(objects(head, &app)) else { continue };
            let names = entangled(&Kinds::new(world.config), own, &trial.rendered[number], sides.into());
            if !names.is_empty() {
                let text = format!(
                    "The release also changed {} in {}. That stays, and the running pods may not work with it.",
                    list(&names),
                    code(app.object.reference())
                );
                findings.warnings.push(Warning::new(Concern::ReleaseStays, text).about(&names));
            }
        }
    }
    Ok(())
}

/// The other apps that may deploy to the namespace of the failed pods. A route in any namespace can name a Service, so
/// all count where the edit changes one.
fn beside(trial: &Trial, release: &Release, own: &ExpectedApp, after: &Manifests) -> Vec<App> {
    let edits_a_service = own.head.changes(after).iter().any(|name| name.kind == "Service");
    let (world, failed) = (&trial.head.world, release.app());
    let cluster = |app: &Object| {
        let server = app.text("/spec/destination/server").filter(|it| *it != "https://kubernetes.default.svc");
        let name = app.text("/spec/destination/name").filter(|it| *it != "in-cluster");
        (server.or(name).map(str::to_owned), app.at("/spec/kubeConfig").clone())
    };
    let is_near = |app: &&Object| {
        let namespace = app.text("/spec/destination/namespace").or(app.text("/spec/targetNamespace"));
        cluster(app) == cluster(&failed.object)
            && namespace.is_none_or(|it| edits_a_service || own.pods.iter().any(|pods| pods.namespace == it))
    };
    let apps = world.clusters[failed.cluster].objects.iter().filter(|it| trace::is_app(it)).filter(is_near);
    let apps = apps.map(|app| world.app(failed.cluster, app));
    apps.filter(|app| trial.expected.position(&Environment::live(world, app.clone())).is_none()).collect()
}

fn objects(scene: &Scene, app: &App) -> Option<Manifests> {
    let render = scene.render(app).ok()?;
    let noise: &Noise = render.noise(&scene.world).ok()?;
    Some(Manifests::new(render.objects(&scene.world).ok()?, noise))
}

/// The objects that differ between a neighbour's two renders, and that the pods use, that find the pods, or that name
/// an object which the edit changes.
fn entangled(kinds: &Kinds, own: &ExpectedApp, after: &Manifests, sides: [Manifests; 2]) -> BTreeSet<ObjectRef> {
    let (changed, edited) = (sides[0].changes(&sides[1]), own.head.changes(after));
    let pods: Vec<_> = own.pods.iter().flat_map(|name| [own.head.get(name), after.get(name)]).flatten().collect();
    let mut names = BTreeSet::new();
    for side in &sides {
        let all: Vec<_> = after.objects().chain(side.objects()).collect();
        let used: BTreeSet<_> = pods.iter().flat_map(|pods| references::used_by(kinds, pods, &all)).collect();
        let is_edited =
            |target: &Target| matches!(target, Target::Named(name, _) if edited.iter().any(|it| it.is_namesake(name)));
        let is_entangled = |object: &Object| {
            object.pod_template().is_none()
                && (used.contains(&object.reference())
                    || pods.iter().any(|pods| !references::finding(kinds, object, pods).is_empty())
                    || references::of(kinds, object).iter().any(|it| is_edited(&it.target)))
        };
        names.extend(
            changed.iter().filter(|name| side.get(name).is_some_and(is_entangled)).map(|it| side.written(it).clone()),
        );
    }
    names
}

//! From a rollback to what its revert must bring back.

use super::history::Walk;
use super::scaling;
use crate::manifest::{Fields, Path, is_known_field};
use crate::model::text::code;
use crate::model::{Change, Checkout, Code, Json, Kind, Object, ObjectRef, Refusal, Release, Revision, Rollback};
use crate::prove::{Aspect, Goal, Part, Scene, data, release};
use crate::trace;

pub fn of(head: &Scene, rollback: &Rollback) -> Result<Goal, Refusal> {
    let subject = rollback.subject.reference();
    match &rollback.change {
        Change::Template { running, failed, configs } => {
            let [running, failed] = [running, failed].map(Fields::of_template);
            let mut aspects = vec![Aspect::new(subject.clone(), Part::Template, running, failed)];
            for config in configs {
                let object = ObjectRef::new(Kind::CONFIG_MAP, &subject.namespace, &config.name);
                aspects.push(Aspect::new(object, Part::Data, data(&config.running), data(&config.failed)));
            }
            Ok(Goal { app: app_of(head, &rollback.subject)?, subject, aspects })
        }
        Change::Release { running, failed, workloads } => {
            let mut goal = Goal { app: rollback.subject.clone(), subject, aspects: Vec::new() };
            goal.aspects = release_aspects(head, &goal, running, failed, workloads)?;
            Ok(goal)
        }
        Change::Revisions { good, failed } => {
            let [good, failed] = [good, failed].map(|ids| crate::model::text::list(ids.iter().map(|id| id.short())));
            Err(Refusal::new(
                Code::NoEditFound,
                format!(
                    "{} worked at {good} and failed at {failed}, and trueup cannot revert a whole sync",
                    code(subject)
                ),
                "Revert the commits between them by hand.",
            ))
        }
    }
}

pub fn app_of(head: &Scene, subject: &Object) -> Result<Object, Refusal> {
    trace::owner(head.world.cluster, subject, head.world.config)?.ok_or_else(|| {
        Refusal::new(
            Code::Untracked,
            format!("no Argo CD Application, Flux Kustomization or HelmRelease manages {}", code(subject.reference())),
            "Revert it where it is deployed from. If Argo CD manages it from another cluster, set `cluster.hub`.",
        )
    })
}

/// Helm rolls a whole release back, and says only which chart and which digest of values it runs. The history
/// can turn that digest into values. Where it cannot, the release's live pod templates stand in for them.
fn release_aspects(
    head: &Scene,
    goal: &Goal,
    running: &Release,
    failed: &Release,
    workloads: &[Object],
) -> Result<Vec<Aspect>, Refusal> {
    let live = Scene::live(head.world);
    let attempt = live.render(&goal.app)?;
    let chart = release::git_chart(&attempt);
    let aspect = |part, running, failed| Aspect::new(goal.subject.clone(), part, running, failed);
    let (running_version, failed_version) = (bare(&running.chart_version), bare(&failed.chart_version));
    let mut aspects = Vec::new();

    if chart.is_none() && running_version != failed_version {
        let declared = release::chart_version(&live, &attempt)?;
        let prefix = if declared.starts_with('v') && !running_version.starts_with('v') { "v" } else { "" };
        let [running, failed] = [&format!("{prefix}{running_version}"), &declared].map(|v| release::version_field(v));
        aspects.push(aspect(Part::ChartVersion, running, failed));
    }
    let mut is_explained = !aspects.is_empty();

    if let Some(chart) = chart {
        let by_commit = |release: &Release| {
            let commit = release.chart_version.split_once('+')?.1.split('.').next().filter(|id| id.len() >= 12)?;
            let at = head.world.git.resolve(&chart.repo, &Revision::Any(commit.into())).ok()?;
            let scene = head.at(Checkout { branch: chart.branch.clone(), ..at });
            release::chart_files(&scene, &*scene.render(&goal.app).ok()?).ok()
        };
        let by_version = |version: &str| {
            newest(head, goal, |scene| {
                let render = scene.render(&goal.app)?;
                let matches = bare(&release::chart_version(scene, &render)?) == version;
                matches.then(|| release::chart_files(scene, &render)).transpose()
            })
        };
        let sides = match (by_commit(running), by_commit(failed)) {
            (Some(running), Some(failed)) => Some((running, failed)),
            _ if running_version == failed_version => None,
            _ => by_version(running_version)?.zip(by_version(failed_version)?),
        };
        if let Some((running, failed)) = sides.filter(|(running, failed)| running != failed) {
            aspects.push(aspect(Part::ChartFiles, running, failed));
            is_explained = true;
        }
    }

    // The running release as git rendered it, where the values alone name it.
    let mut earlier = None;
    if running.config_digest != failed.config_digest {
        let values = release::values(&live, &attempt)?;
        let good = newest(head, goal, |scene| {
            let render = scene.render(&goal.app)?;
            let values = release::values(scene, &render)?;
            Ok((trace::flux::config_digest(&values) == running.config_digest).then_some((values, render)))
        })?;
        is_explained = good.is_some();
        if let Some((good, render)) = good {
            earlier = aspects.is_empty().then_some(render);
            aspects.push(aspect(Part::Values, Fields::of(&good), Fields::of(&values)));
        }
    }

    for workload in workloads {
        let rendered = attempt.find(&head.world, &workload.reference())?.and_then(Object::pod_template);
        let Some((live, rendered)) = workload.pod_template().zip(rendered) else { continue };
        let [running, failed] = [live, rendered].map(Fields::of_template);
        let mut aspect = Aspect::new(workload.reference(), Part::Template, running, failed);
        let then = earlier.as_ref().and_then(|render| render.find(&head.world, &workload.reference()).ok()?);
        let then = then.map(|object| Part::Template.of(object));
        // Only the running side has been through the API server and whatever else writes to the workload.
        // Admission policies swap registries and add digests.
        let is_clear = |path: &Path| match (aspect.running.get(path), aspect.failed.get(path)) {
            _ if is_explained && path.image().is_none() => false,
            _ if let Some(then) = &then => then.agrees(&aspect.running, path),
            (Some(_), Some(_)) if is_explained => !path.is_image_name(),
            _ if is_explained => false,
            (_, None) => path.image().is_some(),
            (Some(_), Some(_)) => true,
            (None, Some(_)) => is_known_field(rendered, path),
        };
        aspect.ignored = aspect.delta().into_iter().filter(|path| !is_clear(path)).collect();
        aspects.push(aspect);
    }
    if aspects.iter().all(|aspect| aspect.delta().is_empty()) {
        return Err(unexplained(&goal.app, &attempt.plan.opaque()));
    }
    // New replica counts stay, unless they are all that the release changed.
    let changed: usize = aspects.iter().map(|aspect| aspect.delta().len()).sum();
    for values in aspects.iter_mut().filter(|aspect| aspect.part == Part::Values) {
        values.ignored =
            Some(scaling::counts(&live, &attempt, values)).filter(|it| it.len() < changed).unwrap_or_default();
    }
    Ok(aspects)
}

/// A chart version without what Flux appends to it.
fn bare(version: &str) -> &str {
    version.split('+').next().unwrap_or(version)
}

/// What `read` gives for the newest version of git for which it gives anything.
fn newest<T>(
    head: &Scene,
    goal: &Goal,
    read: impl Fn(&Scene) -> Result<Option<T>, Refusal>,
) -> Result<Option<T>, Refusal> {
    if let Some(found) = read(head)? {
        return Ok(Some(found));
    }
    let mut walk = Walk::new(head, goal)?;
    while let Some((_, _, scene)) = walk.step()? {
        match read(&scene) {
            Ok(Some(found)) => return Ok(Some(found)),
            Err(refusal) if refusal.code.is_transient() => return Err(refusal),
            _ => {}
        }
    }
    Ok(None)
}

fn unexplained(release: &Object, opaque: &[String]) -> Refusal {
    super::diagnose::secret(opaque).unwrap_or_else(|| {
        let (name, namespace) = (release.text("/status/history/0/name"), release.text("/status/storageNamespace"));
        let (name, namespace) = (name.unwrap_or(release.name()), namespace.unwrap_or(release.namespace()));
        let values = crate::model::Command::new(["helm", "get", "values", name, "-n", namespace]);
        Refusal::new(
            Code::NoEditFound,
            format!(
                "no commit of {} has the values that are running, and its pod templates do not differ",
                code(release.reference())
            ),
            format!("Compare {values} with git, and revert the difference by hand."),
        )
    })
}

//! The smallest edit for one rollback, before anybody asks what else it reaches.

use std::collections::BTreeSet;

use super::change::{Change, File, Operation, overlay};
use super::history::{History, is_template};
use super::solve::{Condition, Solver};
use super::{diagnose, goal, values};
use crate::model::text::{code, list};
use crate::model::{self, Checkout, Code, Json, Kind, ObjectRef, Refusal, Rollback};
use crate::prove::{Part, Scene, Target};
use crate::yaml;

#[derive(Debug, Clone)]
pub struct Draft {
    pub target: Target,
    pub history: Option<History>,
    pub base: Checkout,
    pub changes: Vec<Change>,
    /// For a HelmRelease whose running values no commit shows, their digest.
    pub unknown_values: Option<String>,
    /// The versions of git that were rendered to find it.
    pub renders: usize,
}

pub enum Found {
    Draft(Box<Draft>),
    /// Why none is needed.
    Skip(String),
}

pub fn find(head: &Scene, rollback: &Rollback) -> Result<Found, Refusal> {
    let goal = goal::of(head, rollback)?;
    let mut target = match Target::calibrate(goal.clone(), head) {
        Ok(target) if target.is_held(head) => target,
        Err(refusal) if refusal.code != Code::NotInGit => return Err(refusal),
        _ => return diagnose::not_held(head, &goal).map(Found::Skip),
    };
    if let Some(refusal) = diagnose::overridden(head, &target)? {
        return Err(refusal);
    }
    target.mirrors = mirrors(head, &target, &rollback.workload)?;

    let history = History::find(head, &goal, |scene| target.sides(scene))?;
    if let Some(History { shipped, good: Some((good, _)) }) = &history {
        let then = head.at(good.clone());
        target.learn(head, &head.at(shipped.0.clone()), &then)?;
        // Half of a change to a chart's templates can render well and still be nonsense.
        let changes =
            history.iter().map(|history| history.changes(head, &goal, true)).collect::<Result<Vec<_>, _>>()?;
        if changes.iter().flatten().any(|change| is_template(&change.file.place.path)) {
            target.good = Some(then.render(&goal.app)?.objects(&head.world)?.to_vec());
        }
    }
    let mut changes = solve(head, &target, history.as_ref(), None)?;
    // A patch may hold a replica count beside the failed setting. Only as a last resort does it go whole.
    let only_pods = |scene: &Scene| Ok(target.beside_the_pods(head, scene)?.is_empty());
    if overlay(&changes).is_some_and(|files| only_pods(&head.with(files)) == Ok(false)) {
        match solve(head, &target, history.as_ref(), Some(&only_pods)) {
            Ok(narrower) => changes = narrower,
            Err(refusal) if refusal.code.is_transient() => return Err(refusal),
            Err(_) => {}
        }
    }
    let branches: BTreeSet<_> = changes.iter().map(|change| &change.file.at).collect();
    let [base] = branches.iter().copied().collect::<Vec<_>>()[..] else {
        let files = changes.iter().map(|change| format!("{} of {}", change.file.place.path, change.file.at.repo));
        return Err(Refusal::new(
            Code::NoEditFound,
            format!("the revert spans more than one branch, so no one pull request can hold it: {}", list(files)),
            "Revert those files by hand.",
        ));
    };
    let base = base.clone();
    let unknown_values = match &rollback.change {
        model::Change::Release { running, failed, .. } if running.config_digest != failed.config_digest => {
            goal.aspects.iter().all(|aspect| aspect.part != Part::Values).then(|| running.config_digest.clone())
        }
        _ => None,
    };
    Ok(Found::Draft(Box::new(Draft { target, history, base, changes, unknown_values, renders: head.versions() })))
}

/// The history comes first, because it knows what the files said before: whether a line was changed or added, and
/// how it was quoted.
fn solve(
    head: &Scene,
    target: &Target,
    history: Option<&History>,
    condition: Option<Condition>,
) -> Result<Vec<Change>, Refusal> {
    let (goal, solver) = (&target.goal, Solver::new(head, target, condition));
    let past = |by_keys| history.map_or(Ok(Vec::new()), |history| history.changes(head, goal, by_keys));
    let files = |changes: &Vec<Change>| changes.iter().map(|change| &change.file.place).collect::<BTreeSet<_>>().len();

    let by_keys = past(true)?;
    let mut found = match (solver.solve(&by_keys), history) {
        (Some(changes), Some(history)) => Some(history.with_comments(head, goal, changes)?),
        _ => None,
    };
    if found.as_ref().is_none_or(|changes| files(changes) > 1) {
        let by_values = [values::changes(head, target)?, pin(head, target)?].concat();
        let fewer =
            solver.solve(&by_values).filter(|ours| found.as_ref().is_none_or(|theirs| files(ours) < files(theirs)));
        found = fewer.or(found);
        if found.is_none() && history.is_some() {
            let rest = by_values.iter().filter(|change| !by_keys.iter().any(|other| other.meets(change)));
            found = solver
                .solve(&past(false)?)
                .or_else(|| solver.solve(&by_keys.iter().chain(rest).cloned().collect::<Vec<_>>()));
        }
    }
    match (found, solver.trouble()) {
        (_, Some(trouble)) => Err(trouble),
        (Some(changes), None) => Ok(changes),
        (None, None) if solver.is_exhausted() => Err(Refusal::new(
            Code::LimitExceeded,
            format!("{} renders found no edit for {}", head.world.config.revert.max_renders, code(&goal.subject)),
            "Revert the release by hand, or raise `revert.max_renders`.",
        )),
        (None, None) => Err(diagnose::no_edit(head, target)?),
    }
}

/// A HelmRelease that names no chart version takes the newest, so there is no value to replace.
fn pin(head: &Scene, target: &Target) -> Result<Vec<Change>, Refusal> {
    let render = head.render(&target.goal.app)?;
    let floats = render.app.is(Kind::HELM_RELEASE) && render.app.at("/spec/chart/spec/version").is_null();
    let version = target.goal.aspects.iter().find(|aspect| aspect.part == Part::ChartVersion && floats);
    let (Some((_, value)), Some(parent)) = (version.and_then(|aspect| aspect.running.iter().next()), &render.parent)
    else {
        return Ok(Vec::new());
    };
    let set = |(file, document): (std::sync::Arc<File>, usize)| {
        let path = yaml::keys(["spec", "chart", "spec", "version"]);
        Change::new(&file, Operation::Set { document, path, value: value.clone() })
    };
    Ok(super::manifests_of(head, parent, &render.app)?.into_iter().map(set).collect())
}

/// Analysis arguments read the workload's own labels, so those that carry the version go back with it.
fn mirrors(head: &Scene, target: &Target, workload: &ObjectRef) -> Result<Vec<(ObjectRef, String, String)>, Refusal> {
    let (render, pairs) = (head.render(&target.goal.app)?, values::pairs(target));
    let mut mirrors = Vec::new();
    for name in BTreeSet::from([&target.goal.subject, workload]) {
        let labels = render.find(&head.world, name)?.and_then(|object| object.at("/metadata/labels").as_object());
        // Helm's chart label carries the chart's version, which only looks like the app's.
        let labels =
            labels.into_iter().flatten().filter(|(key, _)| !["helm.sh/chart", "chart"].contains(&key.as_str()));
        let restored = labels.filter_map(|(key, value)| Some((key, values::substituted(value.as_str()?, &pairs)?)));
        mirrors.extend(restored.map(|(key, value)| (name.clone(), key.clone(), value)));
    }
    Ok(mirrors)
}

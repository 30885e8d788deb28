//! When there is no edit: whether none is needed, and otherwise what a person should do.

use serde_json::Value;

use super::change::File;
use super::history::{Walk, inputs};
use super::reset::reset;
use super::values::{self, Pair};
use crate::model::text::{code, list};
use crate::model::{Code, CommitId, Json, Kind, Object, Refusal};
use crate::prove::{Goal, Render, Scene, Target};

/// Whether `scene` renders all that the failed release changed.
fn renders_failed(goal: &Goal, scene: &Scene) -> Result<bool, Refusal> {
    Ok(Target::calibrate(goal.clone(), scene)?.is_held(scene))
}

/// HEAD does not render the failed version. Either git has moved on, or that version came from elsewhere.
pub fn not_held(head: &Scene, goal: &Goal) -> Result<String, Refusal> {
    let mut walk = Walk::new(head, goal)?;
    while let Some((commit, _, before)) = walk.step()? {
        match renders_failed(goal, &before) {
            Ok(true) => {
                let is_running = |now: Vec<_>| {
                    goal.aspects
                        .iter()
                        .zip(now)
                        .all(|(a, now)| a.delta().iter().all(|path| a.running.agrees(&now, path)))
                };
                let what = if goal.observe(head).is_ok_and(is_running) { "reverted" } else { "changed" };
                return Ok(format!("git has moved on: commit {} {what} what failed", commit.id.short()));
            }
            Err(refusal) if refusal.code.is_transient() => return Err(refusal),
            _ => {}
        }
    }

    let lineage = goal.lineage(head)?;
    // A shallow checkout may lack the commit that the cluster last applied.
    for render in &lineage {
        let applied = head.world.cluster.get(&render.app.reference()).map(applied_commits).unwrap_or_default();
        for at in render.inputs.checkouts.iter().filter(|at| !applied.is_empty() && !applied.contains(&at.commit)) {
            let readable =
                applied.iter().any(|commit| head.world.git.list(&at.at(commit), "").is_ok_and(|l| !l.is_empty()));
            if !readable || applied.iter().any(|commit| renders_failed(goal, &head.at(at.at(commit))) == Ok(true)) {
                return Ok("git has moved on: it no longer declares what failed".into());
            }
        }
    }

    let live = Scene::live(head.world);
    if let Ok(target) = Target::calibrate(goal.clone(), &live)
        && target.is_held(&live)
        && let Some(refusal) = in_cluster(&live, &target)?
    {
        return Err(refusal);
    }
    Err(secret(&opaque(&lineage)).unwrap_or_else(|| {
        Refusal::new(
            Code::NotInGit,
            format!(
                "no commit makes {} render the failed version of {}",
                code(goal.app.reference()),
                code(&goal.subject)
            ),
            "The change was made in the cluster. Sync the app to bring back what git declares.",
        )
    }))
}

fn applied_commits(app: &Object) -> Vec<CommitId> {
    let last = app.items("/status/history").last().unwrap_or(&Value::Null);
    let argo = [last, app.at("/status/operationState/syncResult")]
        .into_iter()
        .flat_map(|sync| sync.items("/revisions").iter().chain([&sync["revision"]]).filter_map(Value::as_str));
    let flux = app.text("/status/lastAppliedRevision").and_then(|revision| revision.rsplit(':').next());
    let is_commit = |id: &&str| id.len() == 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    argo.chain(flux).filter(is_commit).map(|id| CommitId(id.into())).collect()
}

/// HEAD renders the failed version, and no edit to it renders the running one.
pub fn no_edit(head: &Scene, target: &Target) -> Result<Refusal, Refusal> {
    let (goal, pairs) = (&target.goal, values::pairs(target));
    let (lineage, inputs) = (goal.lineage(head)?, inputs(goal, head)?);
    if let Some(refusal) = in_cluster(head, target)? {
        return Ok(refusal);
    }
    let holds_a_pair = |file: &File| {
        let text = file.text.as_deref().unwrap_or_default();
        pairs.iter().any(|pair| values::occurrences(text, pair).next().is_some())
    };
    let (mut hidden, mut pinned, mut templates) = (opaque(&lineage), None, Vec::new());
    for place in &inputs.files {
        let Some(at) = inputs.checkouts.iter().find(|at| at.holds(place)) else { continue };
        let file = File::read(head.world.git, at, &place.path)?;
        match () {
            _ if !holds_a_pair(&file) => {}
            _ if file.is_encrypted() => hidden.push(place.path.clone()),
            _ if at.branch.is_none() => pinned = Some((at, place)),
            _ if values::in_chart_templates(head, &file)? => templates.push(&place.path),
            _ => {}
        }
    }
    if let Some((at, file)) = pinned {
        return Ok(Refusal::new(
            Code::PinnedRevision,
            format!(
                "the failed value is in {} of {}, which is pinned to commit {} and follows no branch",
                code(&file.path),
                code(&at.repo),
                at.commit.short()
            ),
            format!("Move the pin of {} back to the revision that is running.", code(goal.app.reference())),
        ));
    }
    if let Some(refusal) = secret(&hidden) {
        return Ok(refusal);
    }
    let fields = target.aspects().flat_map(|(_, state)| &state.held);
    let what = format!("no edit to the files of {} restores {}", code(goal.app.reference()), list(fields));
    Ok(match lineage.iter().find_map(|render| render.cut.clone()) {
        Some(cut) => Refusal { reason: format!("{what}, and what declares it is out of reach: {}", cut.reason), ..cut },
        None if !templates.is_empty() => Refusal::new(
            Code::NoEditFound,
            format!(
                "{what}; the failed value stands in the chart template {}, and the history shows no earlier one",
                list(templates)
            ),
            "Give trueup the repository's history, or revert the template by hand.",
        ),
        None => Refusal::new(
            Code::NoEditFound,
            what,
            "Revert the release by hand. If the checkout is shallow, give trueup its history; if the release is old, \
             raise `git.history_depth`.",
        ),
    })
}

fn opaque(lineage: &[std::rc::Rc<Render>]) -> Vec<String> {
    lineage.iter().flat_map(|render| render.plan.opaque()).collect()
}

pub fn secret(opaque: &[String]) -> Option<Refusal> {
    (!opaque.is_empty()).then(|| {
        Refusal::new(
            Code::ValueInSecret,
            format!("the failed value may come from {}, which trueup does not read", list(opaque)),
            "Revert it there by hand, and keep versions in plain values or a ConfigMap.",
        )
    })
}

/// A failed value in a spec that only the cluster holds, which would outlast any edit to git.
pub fn in_cluster(head: &Scene, target: &Target) -> Result<Option<Refusal>, Refusal> {
    let pairs = values::pairs(target);
    for render in target.goal.lineage(head)? {
        let declared = |object: &Object| head.declared(object).ok().flatten().map(|(declared, _)| declared);
        let specs = [&render.app].into_iter().chain(&render.lookups);
        for live in specs.filter_map(|object| head.world.cluster.get(&object.reference())) {
            let in_git = declared(live);
            let found =
                failed_value(live, &pairs).filter(|_| in_git.is_none_or(|git| failed_value(&git, &pairs).is_none()));
            let moved = || (render.parent.is_none() && live.is(Kind::APPLICATION)).then(|| moved_pin(live)).flatten();
            let Some((pointer, running)) = found.or_else(moved) else { continue };
            let reason = format!("the failed value is at {} of {}", code(&pointer), code(live.reference()));
            return Ok(Some(match render.cut.clone() {
                Some(cut) => Refusal {
                    reason: format!("{reason}, and what declares that is out of reach: {}", cut.reason),
                    ..cut
                },
                None => Refusal::new(
                    if pointer.ends_with("/targetRevision") { Code::PinnedRevision } else { Code::ValueInCluster },
                    format!("{reason}, and git does not declare it there"),
                    format!("Reset it with {}.", reset(live, &pointer, &running)),
                ),
            }));
        }
    }
    Ok(None)
}

/// A live app whose parameters override what git declares for it.
pub fn overridden(head: &Scene, target: &Target) -> Result<Option<Refusal>, Refusal> {
    let render = head.render(&target.goal.app)?;
    let overrides = ["/spec/source/helm/parameters", "/spec/source/kustomize/images"];
    let pairs = values::pairs(target);
    let found = failed_value(&target.goal.app, &pairs).filter(|(pointer, _)| {
        overrides.iter().any(|list| pointer.starts_with(list)) && failed_value(&render.app, &pairs).is_none()
    });
    found.map_or(Ok(None), |_| in_cluster(head, target))
}

/// Where a spec holds a failed value, and what should stand there.
fn failed_value(object: &Object, pairs: &[Pair]) -> Option<(String, String)> {
    fn find(value: &Value, pointer: String, pairs: &[Pair]) -> Option<(String, String)> {
        let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
        match value {
            Value::String(text) => values::substituted(text, pairs).map(|running| (pointer, running)),
            Value::Array(items) => {
                items.iter().enumerate().find_map(|(n, item)| find(item, format!("{pointer}/{n}"), pairs))
            }
            Value::Object(map) => {
                let settings = map
                    .iter()
                    .filter(|(key, _)| !["repoURL", "destination", "url", "interval"].contains(&key.as_str()));
                settings.into_iter().find_map(|(key, value)| find(value, format!("{pointer}/{}", escaped(key)), pairs))
            }
            _ => None,
        }
    }
    ["/spec", "/data"].into_iter().find_map(|root| find(object.at(root), root.into(), pairs))
}

/// A `targetRevision` that differs from that of the sync before the last.
fn moved_pin(app: &Object) -> Option<(String, String)> {
    let before = app.items("/status/history").iter().rev().nth(1)?;
    let listed = (0..app.items("/spec/sources").len()).map(|index| format!("/sources/{index}/targetRevision"));
    listed.chain(["/source/targetRevision".into()]).find_map(|pin| {
        let then = before.text(&pin).filter(|then| Some(*then) != app.at("/spec").text(&pin))?;
        Some((format!("/spec{pin}"), then.into()))
    })
}

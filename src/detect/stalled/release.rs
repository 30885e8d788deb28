//! A HelmRelease whose upgrade failed, and that Flux does not roll back for good.

use serde_json::Value;

use super::faults::{self, Blame, Fault};
use super::{Update, in_grace};
use crate::config::Include;
use crate::detect::helm::{self, failure, version};
use crate::detect::read::{self, condition, number, time};
use crate::detect::{Context, Finding, Incident, Need, Progress, detector, is_quiet, scrub, undone, warnings};
use crate::model::{Change, Code, Ending, Json, Kind, Object, Refusal, Trigger};
use crate::triage;

/// How Helm says that it waited in vain. Its rate limiter often notices the deadline first.
const GAVE_UP_WAITING: &[&str] = &["timeout waiting", "timed out waiting", "context deadline", "stalled resources"];

/// Flux sets its counters back when the spec, the chart or the values change, so they count failures of this attempt.
pub fn is_suspect(release: &Object, context: &Context) -> bool {
    let generation = |value: &Value, pointer| !read::is_ahead(release, number(value, pointer));
    context.includes(Include::Stalled)
        && !helm::is_rolled_back(release)
        && failure(release).is_some_and(|failure| generation(failure, "/observedGeneration"))
        && generation(release.value(), "/status/lastAttemptedGeneration")
        && failures(release) > 0
}

fn failures(release: &Object) -> i64 {
    ["failures", "upgradeFailures"].iter().filter_map(|it| number(release, &format!("/status/{it}"))).max().unwrap_or(0)
}

/// Flux then rolls back after each attempt, which is a verdict, and the live pods are of either version by turns.
fn rolls_back_for_ever(release: &Object) -> bool {
    helm::retries(release) < 0 && !helm::retries_on_failure(release)
}

pub fn needs(release: &Object, context: &Context) -> Vec<Need> {
    let mut needs = Vec::new();
    for workload in
        helm::workloads(release, context.objects).iter().filter(|it| !is_quiet(it) && !rolls_back_for_ever(release))
    {
        let rolling = detector(workload).and_then(|detector| detector.rolling());
        needs.extend(rolling.into_iter().flat_map(|rolling| super::needs(rolling, workload, context)));
    }
    needs
}

/// None while Flux has not finished with the release.
pub fn examine(release: &Object, context: &Context) -> Option<Finding> {
    let failure = failure(release)?;
    let detail = failure.text("/message").unwrap_or_default();
    let history = helm::history(release);
    let has_stalled = condition(release, "Stalled")["status"] == "True";
    // A chart that does not render makes no release, so it uses up none of Flux's retries.
    let was_applied = number(release, "/status/upgradeFailures") > Some(0) || failure["type"] == "TestSuccess";
    let never_stalls = !was_applied || helm::retries(release) < 0 || helm::retries_on_failure(release);
    if !(has_stalled || never_stalls) || condition(release, "Remediated")["reason"] == "RollbackFailed" {
        return None;
    }
    // A release that failed its test is deployed all the same.
    let attempted = helm::attempted(release, history.first()?)?;
    let is_good = |entry: &&&Value| {
        matches!(entry.text("/status"), Some("deployed" | "superseded"))
            && (failure["type"] != "TestSuccess" || version(entry).as_ref() != Some(&attempted))
    };
    let Some(good) = history.iter().find(is_good) else { return Some(without_good_release(release)) };
    let running = version(good)?;
    let at = time(failure, "/lastTransitionTime")?;
    let mut cause = triage::explain(Trigger::Upgrade, scrub(detail), None);

    let live = helm::workloads(release, context.objects);
    let is_untouched = std::ptr::eq(*good, history[0]);
    let mut pods = Pods::default();
    if rolls_back_for_ever(release) {
    } else if is_untouched {
        pods.running = live;
    } else if let Some(changed) = live.iter().find(|workload| undone::was_changed_by_hand(workload, context)) {
        // That workload has the entry, if rollbacks by hand are included.
        return context.includes(Include::Undone).then(|| Finding::Live(Progress::default())).or_else(|| {
            Some(Finding::Unsettled(format!(
                "its upgrade failed, and a person has changed its {} since",
                changed.kind()
            )))
        });
    } else {
        pods = Pods::of(&live, detail, context);
    }
    if let Some(finding) = pods.fault.as_ref().and_then(Fault::acquittal) {
        return Some(finding);
    }
    if running == attempted && (pods.running.is_empty() || !helm::is_post_rendered(release)) {
        let reason = "its upgrade to the same chart version and values failed, so there is no other version to declare";
        return Some(Finding::NoRollback(reason.into()));
    }
    // Each new attempt can move the time of the failure, so a second failure ends the wait as well.
    if let Some(finding) = in_grace(at, &cause.summary, context).filter(|_| has_stalled || failures(release) < 2) {
        return Some(finding);
    }
    let mut remarks = Vec::new();
    if let Some(fault) = pods.fault {
        cause.summary = format!("the Helm upgrade failed, and {}", fault.summary);
        remarks = fault.evidence;
        pods.warnings.extend(if let Blame::Likely(doubt) = fault.blame {
            Some(warnings::cause_unconfirmed(doubt))
        } else {
            None
        });
    }
    let change = Change::Release { running, failed: attempted, workloads: pods.running };
    let mut incident = Incident { remarks, ..helm::incident(release, change, cause, at, context) };
    // Flux is trying again by itself.
    incident.restart = incident.restart.filter(|_| has_stalled);
    incident.rollback.ending = Ending::Stalled;
    incident.rollback.warnings = pods.warnings;
    incident.rollback.merging.extend(pods.merging);
    Some(Finding::Failed(Box::new(incident)))
}

fn without_good_release(release: &Object) -> Finding {
    if number(release, "/status/upgradeFailures").unwrap_or(0) == 0 {
        return Finding::NoRollback("its first install failed, so there is no version to go back to".into());
    }
    Finding::Unprovable(Refusal::new(
        Code::MissingEvidence,
        "its upgrade failed and Flux uninstalled it, which erased the record of the release that worked",
        "Revert the release by hand now, since no earlier version is serving. With \
         `upgrade.remediation.strategy: rollback`, Flux keeps that record.",
    ))
}

/// What the workloads of a failed upgrade show.
#[derive(Default)]
struct Pods {
    /// Each workload whose earlier pod template is known, with that template.
    running: Vec<Object>,
    /// None when the upgrade failed on something else than its pods.
    fault: Option<Fault>,
    warnings: Vec<crate::model::Warning>,
    merging: Vec<String>,
}

impl Pods {
    fn of(live: &[Object], detail: &str, context: &Context) -> Self {
        let unfinished = live.iter().filter(|workload| !is_quiet(workload));
        let updates: Vec<Update> = unfinished
            .filter_map(|workload| detector(workload)?.rolling()?.under_way(workload, context).ok())
            .collect();
        let mut pods = Self::default();
        let waited_for_pods = GAVE_UP_WAITING.iter().any(|text| detail.contains(text))
            && !["hook", "pre-upgrade", "post-upgrade", "Job/"].iter().any(|text| detail.contains(text));
        if waited_for_pods {
            let worst = updates.iter().map(|update| faults::judge(update, context)).max_by_key(|fault| fault.blame);
            pods.fault = worst.or_else(|| Some(without_updates(live)));
        }
        for update in updates {
            let mut workload = update.subject.clone();
            workload.value_mut()["spec"]["template"] = update.running;
            pods.running.push(workload);
            pods.warnings.extend(update.warning);
            pods.merging.extend(update.merging);
        }
        pods
    }
}

fn without_updates(live: &[Object]) -> Fault {
    let has_finished = |workload: &Object| {
        is_quiet(workload) && (workload.is(Kind::ROLLOUT) || number(workload, "/status/observedGeneration").is_some())
    };
    if !live.is_empty() && live.iter().all(has_finished) {
        return Fault::new(Blame::Unclear, "Helm gave up waiting, but its workloads have finished their updates since");
    }
    let doubt = "trueup saw no pod of an unfinished update, so it cannot tell whether the release or the cluster kept Helm waiting.";
    Fault::new(Blame::Likely(doubt), "what it deployed did not become ready in time")
}

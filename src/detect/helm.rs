//! Flux: whether helm-controller has rolled an upgrade back and given up on it.

use serde_json::{Value, json};

use super::detector::Detector;
use super::read::{self, condition, number, time};
use super::{Access, Context, Finding, Hold, Incident, Need, Progress, Purpose, Restart, fingerprint, scrub, warnings};
use crate::model::text::code;
use crate::model::{Change, Json, Kind, Object, Objects, Refusal, Release, Rollback, Trigger};
use crate::triage;

const KINDS: [Kind; 4] = [Kind::DEPLOYMENT, Kind::STATEFUL_SET, Kind::DAEMON_SET, Kind::ROLLOUT];
pub const NAME: &str = "helm.toolkit.fluxcd.io/name";
const NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
const REQUESTED: &str = "reconcile.fluxcd.io/requestedAt";
const RESET: &str = "reconcile.fluxcd.io/resetAt";

fn holds(release: &Object, kind: &str) -> bool {
    condition(release, kind)["status"] == "True"
}

pub struct Releases;

impl Detector for Releases {
    fn kind(&self) -> Kind {
        Kind::HELM_RELEASE
    }

    fn is_quiet(&self, release: &Object) -> bool {
        !holds(release, "Stalled") && (holds(release, "Ready") || release.items("/status/conditions").is_empty())
    }

    fn has_failed(&self, release: &Object) -> bool {
        holds(release, "Stalled")
    }

    fn update(&self, release: &Object) -> String {
        ["Revision", "ConfigDigest"]
            .map(|it| release.text(&format!("/status/lastAttempted{it}")).unwrap_or_default())
            .join(" ")
    }

    fn needs(&self, release: &Object, _: &Context, _: bool) -> Vec<Need> {
        if is_rolled_back(release) { labelled(release, &format!("{NAME}={}", release.name())) } else { Vec::new() }
    }

    fn examine(&self, release: &Object, context: &Context) -> Option<Finding> {
        (!self.is_quiet(release)).then(|| unready(release, context))
    }

    fn declared_needs(&self, release: &Object) -> Vec<Need> {
        // Every release's workloads at once, so that all releases share one answer.
        labelled(release, NAME)
    }

    fn declared(&self, release: &Object, objects: &Objects) -> Result<Vec<Object>, Refusal> {
        Ok(workloads(release, objects))
    }

    fn access(&self) -> Vec<Access> {
        vec![
            Purpose::Find.takes(&["get", "list"], Kind::HELM_RELEASE),
            Purpose::Compare.takes(&["list"], Kind::DEPLOYMENT),
            Purpose::Compare.takes(&["list"], Kind::DAEMON_SET),
            Purpose::Compare.takes(&["list"], Kind::STATEFUL_SET),
            Purpose::Retry.takes(&["patch"], Kind::HELM_RELEASE),
        ]
    }
}

/// A chart may put a workload in any namespace.
fn labelled(release: &Object, selector: &str) -> Vec<Need> {
    let namespace = release.text("/spec/targetNamespace").unwrap_or(release.namespace());
    let need = |kind| Need::Labelled { kind, namespace: namespace.into(), selector: selector.into(), anywhere: true };
    KINDS.map(need).into()
}

/// `Remediated` comes and goes between Flux's own attempts, so only `Stalled` makes it final.
fn is_rolled_back(release: &Object) -> bool {
    holds(release, "Stalled")
        && holds(release, "Remediated")
        && condition(release, "Remediated")["reason"] == "RollbackSucceeded"
}

fn unready(release: &Object, context: &Context) -> Finding {
    let reset = release.annotation(RESET).filter(|reset| release.annotation(REQUESTED) == Some(reset));
    if reset.is_some_and(|reset| release.text("/status/lastHandledResetAt") != Some(reset)) {
        return Finding::Live(Progress::default());
    }
    let said = |kind| code(scrub(condition(release, kind).text("/message").unwrap_or_default()));
    if !holds(release, "Stalled") {
        let endless = number(release, "/spec/upgrade/remediation/retries").is_some_and(|retries| retries < 0)
            || release.text("/spec/upgrade/strategy/name") == Some("RetryOnFailure");
        if endless && number(release, "/status/upgradeFailures") > Some(0) {
            return Finding::Unsettled(format!("Flux is set never to give up on its upgrade: {}", said("Released")));
        }
        let began = time(condition(release, "Ready"), "/lastTransitionTime");
        return Finding::Live(Progress { analysis_began: began, paused: false, advanced: began });
    }
    if read::is_ahead(release, number(release, "/status/observedGeneration")) {
        return Finding::Unsettled("it has changed since it stalled, and Flux has not caught up".into());
    }
    if !is_rolled_back(release) {
        return Finding::Unsettled(format!("it is stuck, not rolled back: {}", said("Ready")));
    }
    rolled_back(release, context.objects, context.cluster)
        .unwrap_or_else(|| Finding::Unprovable(read::missing("its release history")))
}

fn rolled_back(release: &Object, objects: &Objects, cluster: &str) -> Option<Finding> {
    let mut history: Vec<_> = release.items("/status/history").iter().collect();
    history.sort_by_key(|entry| std::cmp::Reverse(number(*entry, "/version")));
    // The rollback is a release too, so the newest entry is the one that runs.
    let newest = *history.first().filter(|entry| entry["status"] == "deployed")?;
    let running = version(newest)?;
    let digest = release.text("/status/lastAttemptedConfigDigest");
    // After a failed test the entry says `superseded`, so it is told by its place and its values.
    let entry = history.get(1).filter(|entry| digest.is_none_or(|digest| entry["configDigest"] == digest));
    let failed = entry.and_then(|entry| version(entry)).filter(|failed| *failed != running).or_else(|| {
        let chart_version = release.text("/status/lastAttemptedRevision")?.into();
        Some(Release { chart: running.chart.clone(), chart_version, config_digest: digest?.into() })
    })?;
    if failed == running {
        let reason = "it was rolled back to the same chart version and values, so there is no other version to declare";
        return Some(Finding::NoRollback(reason.into()));
    }
    // `Stalled` is set anew whenever the controller looks again, as after its restart.
    let at = time(condition(release, "Remediated"), "/lastTransitionTime")?;
    let failure =
        ["Released", "TestSuccess"].map(|kind| condition(release, kind)).into_iter().find(|it| it["status"] == "False");
    let detail = failure.unwrap_or(condition(release, "Stalled")).text("/message").unwrap_or_default();
    let run = newest["version"].to_string();
    // The same failure always gives the same request, and Flux handles a request once.
    let request = format!("trueup-{run}-{}", at.as_second());
    let workload = release.reference();
    let workloads = workloads(release, objects);
    let warnings = workloads.iter().filter_map(warnings::of_old_pods).collect();
    let change = Change::Release { running, failed, workloads };
    Some(Finding::RolledBack(Box::new(Incident {
        run,
        restart: Restart {
            target: workload.clone(),
            status: false,
            patch: json!({"metadata": {"annotations": {REQUESTED: request, RESET: request}}}),
            version: read::version(release),
            repeatable: true,
        },
        hold: release.flag("/spec/suspend").then(|| Hold::ForGood("the HelmRelease is suspended".into())),
        remarks: Vec::new(),
        rollback: Rollback {
            fingerprint: fingerprint::of(cluster, &workload, &change),
            workload,
            subject: release.clone(),
            change,
            cause: triage::explain(Trigger::Upgrade, scrub(detail), None),
            at,
            warnings,
        },
    })))
}

fn version(entry: &Value) -> Option<Release> {
    Some(Release {
        chart: entry.text("/chartName").unwrap_or_default().into(),
        chart_version: entry.text("/chartVersion")?.into(),
        config_digest: entry.text("/configDigest")?.into(),
    })
}

pub fn workloads(release: &Object, objects: &Objects) -> Vec<Object> {
    let labelled =
        |it: &&Object| it.label(NAME) == Some(release.name()) && it.label(NAMESPACE) == Some(release.namespace());
    // Flagger can copy a target's labels to its primary, which Helm does not manage.
    let copied =
        |it: &&Object| it.items("/metadata/ownerReferences").iter().any(|owner| owner["kind"] == Kind::CANARY.name);
    KINDS.into_iter().flat_map(|kind| objects.of(kind)).filter(|it| labelled(it) && !copied(it)).cloned().collect()
}

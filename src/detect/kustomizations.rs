//! Flux: a Kustomization that cannot apply a commit, or whose health checks fail on it.

use super::detector::Detector;
use super::read::{self, condition, number, time};
use super::{Access, Context, Finding, Need, Progress, kinds, scrub, syncs};
use crate::config::{Config, Include};
use crate::model::{Json, Kind, Object};
use crate::trace;

pub struct Kustomizations;

impl Detector for Kustomizations {
    fn kind(&self) -> Kind {
        Kind::KUSTOMIZATION
    }

    fn is_wanted(&self, config: &Config) -> bool {
        config.detect.includes(Include::Stalled)
    }

    fn is_listed_with_apps(&self) -> bool {
        true
    }

    fn is_in_scope(&self, app: &Object, config: &Config) -> bool {
        let target = app.text("/spec/targetNamespace").unwrap_or_default();
        // With a kubeconfig of its own, it deploys to another cluster.
        [app.namespace(), target].iter().all(|it| config.cluster.in_scope(it)) && app.at("/spec/kubeConfig").is_null()
    }

    fn is_quiet(&self, app: &Object) -> bool {
        let attempted = app.text("/status/lastAttemptedRevision");
        condition(app, "Ready")["status"] == "True"
            || attempted.is_none()
            || attempted == app.text("/status/lastAppliedRevision")
    }

    fn has_failed(&self, app: &Object) -> bool {
        let reason = condition(app, "Ready").text("/reason");
        !self.is_quiet(app) && matches!(reason, Some("ReconciliationFailed" | "HealthCheckFailed"))
    }

    fn update(&self, app: &Object) -> String {
        app.text("/status/lastAttemptedRevision").unwrap_or_default().into()
    }

    fn needs(&self, _: &Object, _: &Context, _: bool) -> Vec<Need> {
        Vec::new()
    }

    fn examine(&self, app: &Object, context: &Context) -> Option<Finding> {
        if self.is_quiet(app) {
            return None;
        }
        let is_current = !read::is_ahead(app, number(condition(app, "Ready"), "/observedGeneration"));
        (self.has_failed(app) && is_current)
            .then(|| failed(app, context))
            .flatten()
            .or(Some(Finding::Live(Progress::default())))
    }

    /// Tracing lists them already.
    fn access(&self, _: &Config) -> Vec<Access> {
        Vec::new()
    }
}

/// None when a workload that the health check names answers for it.
fn failed(app: &Object, context: &Context) -> Option<Finding> {
    let ready = condition(app, "Ready");
    let message = ready.text("/message").unwrap_or_default();
    let is_unhealthy = ready["reason"] == "HealthCheckFailed";
    let names =
        |kind: Kind| message.split(['[', ' ']).any(|word| word.split_once('/').is_some_and(|(it, _)| it == kind.name));
    if is_unhealthy && kinds().any(names) {
        return None;
    }
    let attempted = app.text("/status/lastAttemptedRevision")?;
    let Some(applied) = app.text("/status/lastAppliedRevision") else {
        return Some(Finding::NoRollback("it has never applied a revision, so there is none to go back to".into()));
    };
    // The condition's time moves with each of Flux's own retries.
    let history =
        app.items("/status/history").iter().filter(|entry| entry.text("/metadata/revision") == Some(attempted));
    let sources = trace::flux::references(app).into_iter().filter_map(|source| context.objects.get(&source));
    let fetched = sources.filter(|source| source.text("/status/artifact/revision") == Some(attempted));
    let first_tried = history.filter_map(|entry| time(entry, "/firstReconciled")).min();
    let at = first_tried
        .or_else(|| fetched.filter_map(|source| time(source, "/status/artifact/lastUpdateTime")).min())
        .or_else(|| time(ready, "/lastTransitionTime"))?;
    let what = if is_unhealthy { "its health checks failed" } else { "its manifests could not be applied" };
    let [good, failed] =
        [applied, attempted].map(|revision| vec![revision.rsplit_once("sha1:").map_or(revision, |(_, id)| id)]);
    let mut finding =
        syncs::examine(app, syncs::Failure { good, failed, what: what.into(), message: scrub(message), at }, context);
    if let (Finding::Failed(incident), true) = (&mut finding, app.flag("/spec/suspend")) {
        incident.rollback.merging.push("The Kustomization is suspended. Resume it after you merge.".into());
    }
    Some(finding)
}

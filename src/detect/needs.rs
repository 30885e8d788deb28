//! Which further objects the detectors read, so that a live cluster is asked for those and no others.

use super::{flagger, helm, rollout_cause, rollouts};
use crate::model::{Json, Kind, Object, ObjectRef, Objects};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Named {
        kind: Kind,
        namespace: String,
        name: String,
    },
    /// With `anywhere`, in every namespace that may be read, and at least in this one.
    Labelled {
        kind: Kind,
        namespace: String,
        selector: String,
        anywhere: bool,
    },
    Events(ObjectRef),
}

impl Need {
    pub fn named(kind: Kind, namespace: &str, name: &str) -> Self {
        Need::Named { kind, namespace: namespace.into(), name: name.into() }
    }
}

/// Whether the workload alone shows that it is healthy.
pub fn is_quiet(workload: &Object) -> bool {
    if workload.is(Kind::ROLLOUT) {
        rollouts::is_quiet(workload)
    } else if workload.is(Kind::CANARY) {
        flagger::is_quiet(workload)
    } else {
        helm::is_quiet(workload)
    }
}

/// What examining the workload takes. One answer can raise another need, so ask again until none is new.
/// `retried` adds what shows whether a retry started an analysis.
pub fn needs(workload: &Object, objects: &Objects, retried: bool) -> Vec<Need> {
    let namespace = workload.namespace();
    let mut needs = Vec::new();
    if workload.is(Kind::ROLLOUT) {
        let aborted = workload.flag("/status/abort");
        let hashes = ["/status/currentPodHash", "/status/stableRS"].map(|pointer| workload.text(pointer));
        let mut by_hash = |kind, hashes: &[Option<&str>]| {
            let hashes: Vec<_> = hashes.iter().flatten().copied().collect();
            let selector = format!("{} in ({})", rollouts::HASH, hashes.join(","));
            needs.push(Need::Labelled { kind, namespace: namespace.into(), selector, anywhere: false });
        };
        if aborted || (retried && !is_quiet(workload)) {
            by_hash(Kind::ANALYSIS_RUN, &hashes[..1]);
            if workload.items("/spec/strategy/canary/steps").iter().any(|step| step["experiment"].is_object()) {
                by_hash(Kind::EXPERIMENT, &hashes[..1]);
            }
        }
        if aborted {
            by_hash(Kind::REPLICA_SET, &hashes);
            needs.extend(subject_needs(workload));
            let runs = rollout_cause::experiments(workload, objects).flat_map(|it| it.items("/status/analysisRuns"));
            let names = runs.filter_map(|run| run.text("/analysisRun"));
            needs.extend(names.map(|name| Need::named(Kind::ANALYSIS_RUN, namespace, name)));
            if rollout_cause::detail(workload).is_empty() {
                needs.push(Need::Events(workload.reference()));
            }
        }
    } else if workload.is(Kind::CANARY) && workload.text("/status/phase") == Some("Failed") {
        if let Ok((kind, name)) = flagger::target_name(workload) {
            let configs = flagger::tracked_config_maps(workload).map(|name| (Kind::CONFIG_MAP, name));
            for (kind, name) in configs.chain([(kind, name)]) {
                needs.extend([name, &flagger::primary(name)].map(|name| Need::named(kind, namespace, name)));
            }
        }
        needs.push(Need::Events(workload.reference()));
    } else if workload.is(Kind::HELM_RELEASE) && helm::is_rolled_back(workload) {
        needs.extend(release_needs(workload, &format!("{}={}", helm::NAME, workload.name())));
    }
    needs
}

/// What [`super::subjects`] takes.
pub fn subject_needs(workload: &Object) -> Vec<Need> {
    let named = |(kind, name)| Need::named(kind, workload.namespace(), name);
    if workload.is(Kind::ROLLOUT) {
        rollouts::workload_ref(workload).and_then(Result::ok).map(named).into_iter().collect()
    } else if workload.is(Kind::CANARY) {
        flagger::target_name(workload).map(named).into_iter().collect()
    } else {
        // Every release's workloads at once, so that all releases share one answer.
        release_needs(workload, helm::NAME).into()
    }
}

/// A chart may put a workload in any namespace.
fn release_needs(release: &Object, selector: &str) -> [Need; 4] {
    let namespace = release.text("/spec/targetNamespace").unwrap_or(release.namespace());
    helm::KINDS.map(|kind| Need::Labelled {
        kind,
        namespace: namespace.into(),
        selector: selector.into(),
        anywhere: true,
    })
}

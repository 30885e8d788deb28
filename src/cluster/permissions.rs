//! Every permission that trueup needs in a cluster. `doctor` checks these, and a test holds the chart to them.

use std::collections::BTreeSet;

use super::live::{ARGO_CD, FLUX};
use crate::config::Config;
use crate::detect;
use crate::model::Kind;

#[cfg(test)]
mod tests;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub kind: Kind,
    /// Empty for the object itself.
    pub subresource: &'static str,
    /// Empty for every object.
    pub name: String,
    pub verb: &'static str,
    /// Empty for the whole cluster.
    pub namespaces: BTreeSet<String>,
    /// Ends the sentence "trueup needs it to".
    pub purpose: &'static str,
}

impl Permission {
    fn new(kind: Kind, verb: &'static str, namespaces: &BTreeSet<String>, purpose: &'static str) -> Self {
        Self { kind, subresource: "", name: String::new(), verb, namespaces: namespaces.clone(), purpose }
    }

    fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// As `kubectl create role --resource` takes it.
    pub fn resource(&self) -> String {
        let joined = |first: &str, separator, second: &str| {
            if second.is_empty() { first.to_owned() } else { format!("{first}{separator}{second}") }
        };
        joined(&joined(self.kind.plural, '.', self.kind.group), '/', self.subresource)
    }
}

/// In the cluster that trueup watches. `has` says whether it serves a custom kind that is not skipped.
pub fn in_watched(config: &Config, has: &dyn Fn(Kind) -> bool) -> Vec<Permission> {
    let scope = config.cluster.namespaces.iter().cloned().collect();
    let (rollouts, canaries, releases) = (has(Kind::ROLLOUT), has(Kind::CANARY), has(Kind::HELM_RELEASE));
    let (any, retries) = (rollouts || canaries || releases, config.retry.enabled());
    let (find, compare) = ("find rollbacks", "compare what failed with what is running");
    let (explain, retry) = ("say why a release failed", "retry a release");
    let rows: [(bool, Kind, &'static str, &[&'static str], &'static str); 18] = [
        (rollouts, Kind::ROLLOUT, "", &["get", "list"], find),
        (canaries, Kind::CANARY, "", &["get", "list"], find),
        (releases, Kind::HELM_RELEASE, "", &["get", "list"], find),
        (rollouts, Kind::REPLICA_SET, "", &["get", "list"], compare),
        (rollouts, Kind::POD_TEMPLATE, "", &["get"], compare),
        (rollouts || canaries, Kind::DEPLOYMENT, "", &["get"], compare),
        (canaries, Kind::DAEMON_SET, "", &["get"], compare),
        (canaries, Kind::CONFIG_MAP, "", &["get"], compare),
        (releases, Kind::DEPLOYMENT, "", &["list"], compare),
        (releases, Kind::DAEMON_SET, "", &["list"], compare),
        (releases, Kind::STATEFUL_SET, "", &["list"], compare),
        (rollouts && has(Kind::ANALYSIS_RUN), Kind::ANALYSIS_RUN, "", &["get", "list"], explain),
        (rollouts && has(Kind::EXPERIMENT), Kind::EXPERIMENT, "", &["list"], explain),
        (rollouts || canaries, Kind::EVENT, "", &["list"], explain),
        (retries && rollouts, Kind::ROLLOUT, "status", &["patch"], retry),
        (retries && canaries, Kind::CANARY, "status", &["patch"], retry),
        (retries && releases, Kind::HELM_RELEASE, "", &["patch"], retry),
        (retries && any, Kind::EVENT, "", &["create"], "record its retries"),
    ];
    let mut needed = Vec::new();
    for (_, kind, subresource, verbs, purpose) in rows.into_iter().filter(|row| row.0) {
        needed.extend(
            verbs.iter().map(|verb| Permission { subresource, ..Permission::new(kind, verb, &scope, purpose) }),
        );
    }
    if retries && any {
        needed.push(Permission::new(Kind::NAMESPACE, "get", &scope, "read a namespace's retry policy"));
    }
    if config.cluster.name.as_deref().is_none_or(str::is_empty) {
        let purpose = "name the cluster, unless `cluster.name` does";
        needed.push(Permission::new(Kind::NAMESPACE, "get", &BTreeSet::new(), purpose).named(super::SYSTEM_NAMESPACE));
    }
    needed.extend(for_argo_cd(config, has));
    needed.extend(listing(&FLUX, config, has));
    if releases || has(Kind::KUSTOMIZATION) {
        needed.push(Permission::new(Kind::CONFIG_MAP, "get", &app_scope(config), "render Flux's values"));
    }
    needed
}

/// In the cluster where Argo CD runs.
pub fn for_argo_cd(config: &Config, has: &dyn Fn(Kind) -> bool) -> Vec<Permission> {
    listing(&ARGO_CD, config, has)
}

/// In the cluster that keeps the ledger. RBAC cannot limit `create` to a name.
pub fn for_ledger(config: &Config, namespace: &str) -> Vec<Permission> {
    let may = |verb| Permission::new(Kind::CONFIG_MAP, verb, &[namespace.into()].into(), "count its retries");
    let name = &config.retry.ledger.name;
    if config.retry.enabled() {
        vec![may("create"), may("get").named(name), may("patch").named(name)]
    } else {
        Vec::new()
    }
}

/// What `serve` adds in the watched cluster.
pub fn to_watch(config: &Config, has: &dyn Fn(Kind) -> bool) -> Vec<Permission> {
    let scope = config.cluster.namespaces.iter().cloned().collect();
    let present = detect::WORKLOADS.into_iter().filter(|kind| has(*kind));
    present.map(|kind| Permission::new(kind, "watch", &scope, "see a rollback at once")).collect()
}

/// What `serve` adds in the cluster that keeps the ledger, whose namespace is `home`.
pub fn for_lease(config: &Config, home: &str) -> Vec<Permission> {
    let lease = &config.serve.lease;
    let scope = [lease.namespace.as_deref().unwrap_or(home).into()].into();
    let may = |verb| Permission::new(Kind::LEASE, verb, &scope, "choose a leader");
    let needed = [may("create"), may("get").named(&lease.name), may("update").named(&lease.name)];
    if lease.enabled { needed.into() } else { Vec::new() }
}

fn listing(kinds: &[Kind], config: &Config, has: &dyn Fn(Kind) -> bool) -> Vec<Permission> {
    let present = kinds.iter().filter(|kind| has(**kind));
    present.map(|kind| Permission::new(*kind, "list", &app_scope(config), "trace workloads to git")).collect()
}

fn app_scope(config: &Config) -> BTreeSet<String> {
    let cluster = &config.cluster;
    let others = cluster.app_namespaces.iter().filter(|_| !cluster.namespaces.is_empty());
    cluster.namespaces.iter().chain(others).cloned().collect()
}

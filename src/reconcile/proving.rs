//! Hands a batch's rollbacks to the search.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reading::{Found, Reading};
use super::{Session, blocking};
use crate::config::Config;
use crate::decide::Observation;
use crate::git::Repositories;
use crate::lifecycle::Member;
use crate::model::Rollback;
use crate::report::Alternative;
use crate::search::{self, Cluster, Outcome, Verdict, World};

/// Looks for each revert that is not found yet. Rollbacks with different numbers in `apart` share no proof.
pub async fn find(
    session: &Session,
    git: &Arc<Repositories>,
    readings: &mut [Reading<'_>],
    apart: &BTreeMap<Member, u64>,
) {
    let mut groups: BTreeMap<Option<&u64>, Vec<(usize, Rollback)>> = BTreeMap::new();
    for (cluster, reading) in readings.iter().enumerate() {
        let due = reading.workloads.values().filter(|workload| workload.found.is_none());
        for (member, rollback) in due.filter_map(|workload| workload.to_revert()) {
            groups.entry(apart.get(&member)).or_default().push((cluster, rollback.clone()));
        }
    }
    for rollbacks in groups.into_values() {
        match rollbacks.as_slice() {
            [(_, only)] => session.progress(&format!("proving a revert of {}", only.workload)),
            several => session.progress(&format!("proving reverts of {} workloads", several.len())),
        }
        let places: Vec<_> = rollbacks.iter().map(|(cluster, it)| (*cluster, it.workload.clone())).collect();
        let clusters = readings.iter().map(|it| (it.seen.clone(), it.cluster.config().clone())).collect();
        for verdict in reverts(session, git, clusters, rollbacks).await {
            let found = match verdict.outcome {
                Outcome::Revert(proof) => Found::Proved(proof.into()),
                Outcome::Skip(reason) => Found::Skip(reason),
                Outcome::Refuse(refusal, wider) => Found::Refuse(refusal, wider.map(|it| Alternative::of(it.revert()))),
            };
            for (cluster, name) in verdict.rollbacks.into_iter().map(|index| &places[index]) {
                if let Some(workload) = readings[*cluster].workloads.get_mut(name) {
                    workload.found = Some(found.clone());
                }
            }
        }
    }
}

/// Each rollback comes with the index of its cluster.
async fn reverts(
    session: &Session,
    git: &Arc<Repositories>,
    clusters: Vec<(Arc<Observation>, Config)>,
    rollbacks: Vec<(usize, Rollback)>,
) -> Vec<Verdict> {
    tracing::debug!(rollbacks = rollbacks.len(), "searching for reverts");
    // Threads cannot be dropped with this future, so they are told to stop.
    let abandon = git.abandoned.clone().drop_guard();
    let (git, tools, config) = (git.clone(), session.tools.clone(), session.config.clone());
    let unread_clusters = session.clusters.len().saturating_sub(clusters.len());
    let search = move || {
        let clusters =
            clusters.iter().map(|(seen, config)| Cluster { name: &seen.identity, objects: &seen.objects, config });
        let clusters = &clusters.collect::<Vec<_>>();
        search::reverts(
            &World { clusters, unread_clusters, git: &*git, renderer: &*tools, config: &config },
            &rollbacks,
        )
    };
    let verdicts = blocking(move || on_own_threads(search)).await;
    abandon.disarm();
    verdicts
}

/// The search's threads wait for git and the tools. In a shared pool, one hanging repository would take them all.
pub fn on_own_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match rayon::ThreadPoolBuilder::new().build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

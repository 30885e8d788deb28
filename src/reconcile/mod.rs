//! One pass, the same for every way of running trueup.
//!
//! ```text
//! observe → detect → decide ─ wait, skip
//!                       ├──── retry → ledger → status patch
//!                       └──── revert → trace → search ⇄ prove → publish
//! ```

mod audit;
mod hosted;
mod outcome;
mod proved;
mod publish;
mod reading;
pub mod retry;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use audit::audit;
use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use outcome::Outcome;
use publish::Fate;
use reading::Reading;
pub use session::{Mode, Session};

use crate::cluster::Cluster;
use crate::decide;
use crate::git::Repositories;
use crate::lifecycle::Member;
use crate::model::RepoUrl;
use crate::report::Pass;

/// How often one pass proves a revert whose base keeps moving.
const ROUNDS: usize = 4;
const REPOSITORIES_AT_ONCE: usize = 8;

/// One try at proving and publishing, on one view of git.
struct Round<'a> {
    is_first: bool,
    git: Arc<Repositories>,
    /// How many more pull requests the pass may open.
    allowance: &'a AtomicUsize,
}

/// What a round leaves for the next.
#[derive(Default)]
struct Again {
    /// Their reverts are proved anew.
    repositories: BTreeSet<RepoUrl>,
    /// Rollbacks with different numbers share no proof.
    apart: BTreeMap<Member, u64>,
}

pub async fn reconcile(session: &Session) -> Pass {
    let mut outcome = Outcome::default();

    session.progress("reading the cluster");
    let mut readings = Vec::new();
    for reading in join_all(session.clusters.iter().flatten().map(|cluster| read(session, cluster))).await {
        match reading {
            Ok(reading) => readings.push(reading),
            Err(error) => outcome.errors.push(error),
        }
    }

    let allowance = AtomicUsize::new(session.config.pull_request.max_new);
    let mut again = Again::default();
    for number in 0..ROUNDS {
        let round = Round { is_first: number == 0, git: session.repositories(), allowance: &allowance };
        join_all(readings.iter_mut().map(|reading| reading.search(session, &round.git, &again))).await;
        if session.mode != Mode::Local {
            publish(session, &readings, &round, &mut again, &mut outcome).await;
        }
        if again.repositories.is_empty() {
            break;
        }
    }
    outcome.into_pass(session, &readings)
}

async fn read<'a>(session: &Session, cluster: &'a Cluster) -> Result<Reading<'a>, String> {
    let seen = cluster.observe().await.map_err(|error| error.to_string())?;
    let now = Timestamp::now();
    let mut assessments = decide::assess(&seen, cluster.config(), now);
    let unnamed = if session.mode == Mode::Local { None } else { cluster.ensure_named(&seen).err() };
    let mut problems: Vec<_> = seen.problems.iter().cloned().chain(unnamed.iter().map(ToString::to_string)).collect();
    if session.mode == Mode::Write {
        problems.extend(retry::advance(cluster, &seen, &mut assessments, cluster.config(), now).await);
    }
    Ok(Reading { problems, named: unnamed.is_none(), ..Reading::new(cluster, seen, assessments) })
}

async fn publish(
    session: &Session,
    readings: &[Reading<'_>],
    round: &Round<'_>,
    again: &mut Again,
    outcome: &mut Outcome,
) {
    let mut repositories = std::mem::take(&mut again.repositories);
    if round.is_first {
        repositories.extend(readings.iter().flat_map(|reading| reading.repositories(session)));
        session.progress("checking pull requests");
    }
    let work: Vec<_> = repositories.into_iter().map(|repo| hosted::publish(session, readings, repo, round)).collect();
    let mut work = stream::iter(work).buffer_unordered(REPOSITORIES_AT_ONCE);
    while let Some(mut done) = work.next().await {
        if done.published.fates.contains(&Fate::ProveAgain) {
            again.repositories.insert(done.repo.clone());
            again.apart.append(&mut done.published.apart);
        }
        outcome.record(done);
    }
}

/// Runs git and the render tools off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

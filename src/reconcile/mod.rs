//! One pass, the same for every way of running trueup.
//!
//! ```text
//! observe → detect → decide ─ wait, skip
//!                       ├──── retry → ledger → status patch
//!                       └──── revert → trace → search ⇄ prove → publish
//! ```

mod hosted;
mod outcome;
mod proved;
mod publish;
mod reading;
pub mod retry;
mod session;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use outcome::Outcome;
use reading::Reading;
pub use session::{Mode, Session};

use crate::cluster::Cluster;
use crate::decide;
use crate::git::Repositories;
use crate::model::RepoUrl;
use crate::report::Pass;

/// How often one pass proves a revert whose base keeps moving.
const ROUNDS: usize = 3;
const REPOSITORIES_AT_ONCE: usize = 8;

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
    // None stands for every repository.
    let mut moved: Option<BTreeSet<RepoUrl>> = None;
    for _ in 0..ROUNDS {
        let git = session.repositories();
        join_all(readings.iter_mut().map(|reading| reading.search(session, &git, moved.as_ref()))).await;
        if session.mode == Mode::Local {
            break;
        }
        let repositories =
            moved.take().unwrap_or_else(|| readings.iter().flat_map(|one| one.repositories(session)).collect());
        moved = Some(publish(session, &git, &readings, repositories, &allowance, &mut outcome).await);
        if moved.as_ref().is_some_and(BTreeSet::is_empty) {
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

/// Returns the repositories in which something moved before it could be written.
async fn publish(
    session: &Session,
    git: &Arc<Repositories>,
    readings: &[Reading<'_>],
    repositories: BTreeSet<RepoUrl>,
    allowance: &AtomicUsize,
    outcome: &mut Outcome,
) -> BTreeSet<RepoUrl> {
    let work: Vec<_> =
        repositories.into_iter().map(|repo| hosted::publish(session, git, readings, repo, allowance)).collect();
    let mut done: Vec<_> = stream::iter(work).buffer_unordered(REPOSITORIES_AT_ONCE).collect().await;
    done.sort_by(|a, b| a.repo.cmp(&b.repo));
    done.into_iter().filter_map(|done| outcome.record(done)).collect()
}

/// Runs git and the render tools off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

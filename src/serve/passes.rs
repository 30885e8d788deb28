//! When a pass is made: on request, when something falls due, after a failure, and at each resync.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::{SHORTEST_PERIOD, Shared, pause};
use crate::model::Code;
use crate::reconcile::{Session, reconcile};
use crate::report::{Action, Entry, Pass, PullStatus};

/// A controller writes a rollback in several steps.
const DEBOUNCE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Passes {
    asked: Notify,
    begun: AtomicU64,
    /// The last pass, and its place among those begun.
    last: watch::Sender<(u64, Arc<Pass>)>,
}

impl Passes {
    /// However many ask before a pass begins, one is made.
    pub fn ask(&self) {
        self.asked.notify_one();
    }

    pub fn last(&self) -> Arc<Pass> {
        self.last.borrow().1.clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<(u64, Arc<Pass>)> {
        self.last.subscribe()
    }

    /// The result of a pass that begins after now.
    pub async fn fresh(&self) -> Arc<Pass> {
        let begun = self.begun.load(Ordering::SeqCst);
        self.ask();
        // It fails only once `self` is gone.
        let _ = self.subscribe().wait_for(|(number, _)| *number > begun).await;
        self.last()
    }
}

pub async fn run(session: &Session, shared: &Shared) {
    let Shared { passes, metrics, draining, .. } = shared;
    let mut failures = 0;
    while !draining.is_cancelled() {
        passes.asked.notified().now_or_never();
        let (number, began) = (passes.begun.fetch_add(1, Ordering::SeqCst) + 1, Instant::now());
        let pass = AssertUnwindSafe(reconcile(session)).catch_unwind().await.unwrap_or_else(|_| Pass {
            errors: vec!["the pass ended in a panic, which is a bug in trueup".into()],
            ..Pass::default()
        });
        failures = if has_failed(&pass) { failures + 1 } else { 0 };
        log(&passes.last(), &pass, began.elapsed());
        metrics.record(&pass, failures == 0, began.elapsed());
        let wait = wait(&pass, failures, session.config.serve.resync.std(), Timestamp::now());
        passes.last.send_replace((number, pass.into()));

        let reason = async {
            if timeout(wait, passes.asked.notified()).await.is_ok() {
                sleep(DEBOUNCE).await;
            }
        };
        draining.run_until_cancelled(reason).await;
    }
}

/// Any other refusal is an answer, and stays the same until something changes.
fn has_failed(pass: &Pass) -> bool {
    !pass.errors.is_empty() || pass.rollbacks.iter().filter_map(|entry| entry.code).any(Code::is_transient)
}

fn wait(pass: &Pass, failures: u32, resync: Duration, now: Timestamp) -> Duration {
    let due =
        pass.next_due.map(|due| due.duration_since(now).try_into().unwrap_or(Duration::ZERO).max(SHORTEST_PERIOD));
    let again = (failures > 0).then(|| pause(failures, LONGEST_PAUSE));
    due.into_iter().chain(again).fold(resync, Duration::min)
}

/// Says only what the pass before did not.
fn log(before: &Pass, pass: &Pass, took: Duration) {
    fn gist(entry: &Entry) -> impl Eq + std::hash::Hash {
        (
            &entry.cluster,
            &entry.kind,
            &entry.namespace,
            &entry.name,
            entry.action.name(),
            &entry.reason,
            &entry.pull_request,
        )
    }
    let said: HashSet<_> = before.rollbacks.iter().map(gist).collect();
    for entry in pass.rollbacks.iter().filter(|entry| !said.contains(&gist(entry))) {
        let Entry { cluster, kind, namespace, name, reason, next_step, pull_request, .. } = entry;
        let (action, code) = (entry.action.name(), entry.code.map(Code::name));
        if entry.action == Action::Refuse {
            tracing::warn!(cluster, kind, namespace, name, action, code, next_step, "{reason}");
        } else {
            tracing::info!(cluster, kind, namespace, name, action, pull_request, "{reason}");
        }
    }
    for pull in pass.pull_requests.iter().filter(|pull| !(pass.dry_run && before.pull_requests.contains(pull))) {
        if let Some(done) = write(pull.status) {
            let (repository, would) = (pull.repository.key(), if pass.dry_run { "would have " } else { "" });
            tracing::info!(repository, url = pull.url, reason = pull.reason, "{would}{done} a pull request");
        }
    }
    pass.errors.iter().for_each(|error| tracing::error!("{error}"));
    tracing::debug!(seconds = took.as_secs_f64(), rollbacks = pass.rollbacks.len(), "made a pass");
}

/// What was written to a pull request, if anything.
pub fn write(status: PullStatus) -> Option<&'static str> {
    match status {
        PullStatus::Opened => Some("opened"),
        PullStatus::Updated => Some("updated"),
        PullStatus::Closed => Some("closed"),
        PullStatus::Unchanged | PullStatus::Declined | PullStatus::Deferred => None,
        PullStatus::Held | PullStatus::Merged | PullStatus::Unapplied => None,
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const RESYNC: Duration = Duration::from_secs(300);

    #[test]
    fn the_next_pass_comes_when_something_is_due_and_never_in_a_spin() {
        let now = Timestamp::UNIX_EPOCH;
        for (due_in, seconds) in [(None, 300), (Some(40), 40), (Some(900), 300), (Some(-5), 1)] {
            let pass = Pass { next_due: due_in.map(|due| now + SignedDuration::from_secs(due)), ..Pass::default() };
            assert_eq!(wait(&pass, 0, RESYNC, now), Duration::from_secs(seconds));
        }
    }

    #[test]
    fn failed_passes_are_repeated_ever_more_slowly_up_to_a_minute() {
        for (failures, most) in [(1, 1.0), (2, 2.0), (5, 16.0), (7, 60.0), (u32::MAX, 60.0)] {
            let seconds = wait(&Pass::default(), failures, RESYNC, Timestamp::UNIX_EPOCH).as_secs_f64();
            assert!((most * 0.74..=most * 1.01).contains(&seconds), "{failures}: {seconds}");
        }
    }
}

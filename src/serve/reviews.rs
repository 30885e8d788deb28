//! When pull requests are read for commands and for the check: on a webhook, at each resync, and when what is rolled
//! back changes. It runs beside the passes, and never delays one.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::check::{self, Checker};
use super::commands::Commands;
use super::{Shared, pause};
use crate::forge;
use crate::model::{Refusal, RepoUrl};
use crate::reconcile::Session;

const MOST_WAITING: usize = 1024;
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    Pass,
    /// On one pull request, or on each open one of trueup's.
    Commands(Option<u64>),
    Check,
}

/// What webhooks have asked for, by `owner/name`. The same errand waits once, however often it is asked for.
#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<BTreeSet<(String, Errand)>>,
    arrived: Notify,
}

impl Inbox {
    /// False when it is full.
    pub fn add(&self, slug: &str, errand: Errand) -> bool {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = waiting.len() < MOST_WAITING;
        if has_room {
            waiting.insert((slug.to_lowercase(), errand));
            self.arrived.notify_one();
        }
        has_room
    }

    fn take(&self) -> BTreeSet<(String, Errand)> {
        std::mem::take(&mut self.waiting.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Transient(String),
    #[error("{0}")]
    Lasting(String),
}

impl Failure {
    fn new(is_transient: bool, text: String) -> Self {
        if is_transient { Self::Transient(text) } else { Self::Lasting(text) }
    }
}

impl From<forge::Error> for Failure {
    fn from(error: forge::Error) -> Self {
        Self::new(error.is_transient(), format!("{error}. {}", error.next_step()))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.code.is_transient(), refusal.reason)
    }
}

pub async fn run(session: &Session, shared: &Shared) {
    let (mut commands, mut checker) = (Commands::new(session, shared), Checker::new(session));
    let mut passes = shared.passes.subscribe();
    // Those that an app in scope names. The forge is asked about no others.
    let mut known = BTreeSet::<RepoUrl>::new();
    let (mut due, mut suspects, mut failures) = (BTreeSet::new(), Vec::new(), 0);
    let mut resync = Instant::now() + session.config.serve.resync.std();
    let mut wake = resync;
    loop {
        tokio::select! {
            biased;
            () = shared.draining.cancelled() => return,
            _ = passes.changed() => {}
            () = shared.inbox.arrived.notified() => {}
            () = sleep_until(wake) => {}
        }
        let everything = |repo: &RepoUrl| [Errand::Commands(None), Errand::Check].map(|errand| (repo.clone(), errand));
        let pass = shared.passes.last();
        if !pass.is_blind() {
            due.extend(pass.repositories.iter().filter(|repo| !known.contains(repo)).flat_map(everything));
            known = pass.repositories.iter().cloned().collect();
            let before = std::mem::replace(&mut suspects, check::rolled_back(&pass, None));
            due.extend(known.iter().filter(|_| before != suspects).map(|repo| (repo.clone(), Errand::Check)));
        }
        drop(pass);
        if resync <= Instant::now() {
            resync = Instant::now() + session.config.serve.resync.std();
            due.extend(known.iter().flat_map(everything));
        }
        for (slug, errand) in shared.inbox.take() {
            let is_named = |repo: &&RepoUrl| {
                session.forge.site().locate(repo).is_some_and(|own| own.to_string().eq_ignore_ascii_case(&slug))
            };
            due.extend(known.iter().find(is_named).map(|repo| (repo.clone(), errand)));
        }

        let mut round = checker.round(&known);
        for (repo, errand) in std::mem::take(&mut due).into_iter().filter(|(repo, _)| known.contains(repo)) {
            let done = match errand {
                _ if shared.draining.is_cancelled() => return,
                Errand::Pass => {
                    shared.passes.ask();
                    continue;
                }
                _ if shared.passes.last().is_blind() => Err(Failure::Transient("no cluster can be read".into())),
                Errand::Commands(number) => contained(commands.answer(&repo, number)).await,
                Errand::Check => contained(round.check(&repo, &shared.passes.last())).await,
            };
            match done {
                Ok(()) => tracing::debug!(repository = repo.key(), "reviewed: {errand:?}"),
                Err(failure) => {
                    tracing::warn!(repository = repo.key(), "cannot review its pull requests: {failure}");
                    due.extend(matches!(failure, Failure::Transient(_)).then_some((repo, errand)));
                }
            }
        }
        failures = if due.is_empty() { 0 } else { failures + 1 };
        wake = if due.is_empty() { resync } else { resync.min(Instant::now() + pause(failures, LONGEST_PAUSE)) };
    }
}

/// Anyone can open a pull request, and one that trips a bug must not end the reverts with it at every start.
async fn contained(review: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let panicked = |_| Err(Failure::Lasting("the review ended in a panic, which is a bug in trueup".into()));
    AssertUnwindSafe(review).catch_unwind().await.unwrap_or_else(panicked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_review_that_panics_fails_alone_and_is_not_repeated_at_once() {
        assert!(matches!(contained(async { panic!("a bug") }).await, Err(Failure::Lasting(_))));
    }

    #[test]
    fn the_inbox_holds_an_errand_once_and_refuses_more_than_its_limit() {
        let inbox = Inbox::default();
        assert!((0..5000).all(|_| inbox.add("Acme/GitOps", Errand::Check)));
        assert_eq!(inbox.take(), [("acme/gitops".into(), Errand::Check)].into());
        let taken = (0..5000).filter(|number| inbox.add("acme/gitops", Errand::Commands(Some(*number)))).count();
        assert_eq!((taken, inbox.take().len()), (MOST_WAITING, MOST_WAITING));
    }
}

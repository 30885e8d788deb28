//! One policy for repeating trueup's own calls to Kubernetes, git and forges.

mod failure;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

pub use failure::Failure;

use crate::config::BackoffConfig;

#[derive(Debug, Clone, Copy)]
pub struct Backoff(BackoffConfig);

impl Backoff {
    pub fn new(config: &BackoffConfig) -> Self {
        Self(*config)
    }

    /// Repeats `call`, which must be safe to repeat. `what` completes "could not …" in the log.
    pub async fn run<T, E: Display, F: Future<Output = Result<T, E>>>(
        &self,
        what: &str,
        classify: impl Fn(&E) -> Failure,
        mut call: impl FnMut() -> F,
    ) -> Result<T, E> {
        let mut waits = self.waits();
        loop {
            let wait = match call().await {
                Ok(value) => return Ok(value),
                Err(error) => announce(what, waits(classify(&error)), error)?,
            };
            tokio::time::sleep(wait).await;
        }
    }

    /// As [`Self::run`], for a thread that may block.
    pub fn run_blocking<T, E: Display>(
        &self,
        what: &str,
        classify: impl Fn(&E) -> Failure,
        mut call: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut waits = self.waits();
        loop {
            match call() {
                Ok(value) => return Ok(value),
                Err(error) => std::thread::sleep(announce(what, waits(classify(&error)), error)?),
            }
        }
    }

    /// Gives the wait after each failure of one call, or nothing when it is time to give up.
    fn waits(&self) -> impl FnMut(Failure) -> Option<Duration> + use<> {
        let config = self.0;
        let cap = config.cap.std();
        let mut steps = ExponentialBuilder::new()
            .with_min_delay(config.duration.std().min(cap))
            .with_max_delay(cap)
            .with_factor(config.factor.max(1.0))
            .with_max_times(if config.enabled { config.steps } else { 0 })
            .build();
        move |failure| {
            let step = steps.next()?.min(cap).mul_f32(1.0 + fastrand::f32() / 4.0).min(cap);
            match failure {
                Failure::Permanent => None,
                Failure::Transient => Some(step),
                Failure::RateLimited(None) => Some(step.max(config.rate_limit_wait.std())),
                Failure::RateLimited(Some(asked)) => (asked <= config.rate_limit_cap.std()).then(|| step.max(asked)),
            }
        }
    }
}

fn announce<E: Display>(what: &str, wait: Option<Duration>, error: E) -> Result<Duration, E> {
    let Some(wait) = wait else { return Err(error) };
    tracing::warn!("could not {what}: {error}; trying again in {:.1}s", wait.as_secs_f32());
    Ok(wait)
}

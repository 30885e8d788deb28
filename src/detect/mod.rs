//! Reads from a controller's objects whether it has rolled a release back, and why.

mod analysis;
mod condition;
mod detector;
mod fingerprint;
mod flagger;
mod flagger_events;
mod flagger_templates;
mod helm;
mod needs;
mod read;
mod replica_sets;
mod rollout_cause;
mod rollouts;
mod scrub;
#[cfg(test)]
mod tests;
mod warnings;

use jiff::Timestamp;
use serde_json::Value;

pub use analysis::web_host;
pub use detector::{Access, Context, Purpose, detector, detectors, kind_of, kinds, workloads};
pub use needs::Need;
pub use scrub::scrub;

use crate::config::Config;
use crate::model::{Object, ObjectRef, Objects, Refusal, Rollback};

/// What a workload that is not simply healthy is doing. Each text is a sentence without its full stop.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    RolledBack(Box<Incident>),
    /// A release is under way.
    Live(Progress),
    /// Neither healthy nor rolled back, and it may yet become either.
    Unsettled(String),
    /// It looks like a rollback, but the declared version is the one that runs.
    NoRollback(String),
    /// Rolled back, but the cluster does not show between which versions.
    Unprovable(Refusal),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Incident {
    pub rollback: Rollback,
    /// Names the analysis that failed, so that a retry can be seen to have run another. Empty if none is known.
    pub run: String,
    pub restart: Restart,
    pub hold: Option<Hold>,
    /// Sentences for the pull request.
    pub remarks: Vec<String>,
}

/// The merge patch that makes the controller try the release again.
#[derive(Debug, Clone, PartialEq)]
pub struct Restart {
    pub target: ObjectRef,
    /// Whether it goes to the `status` subresource.
    pub status: bool,
    pub patch: Value,
    /// The `resourceVersion` that the rollback was read at, and the condition of the patch.
    pub version: String,
    /// The controller marks every new try, so while it shows the same failure, a second patch adds no try.
    pub repeatable: bool,
}

/// Why a retry would be unsafe or futile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    ForNow(String),
    ForGood(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// When the newest analysis of this release began.
    pub analysis_began: Option<Timestamp>,
    /// It waits on purpose: a pause step, or an approval.
    pub paused: bool,
    /// When the controller last saw it advance.
    pub advanced: Option<Timestamp>,
}

/// Whether the workload's status alone shows that it is healthy.
pub fn is_quiet(workload: &Object) -> bool {
    detector(workload).is_none_or(|detector| detector.is_quiet(workload))
}

/// Whether the workload's status alone shows a failure.
pub fn has_failed(workload: &Object) -> bool {
    detector(workload).is_some_and(|detector| detector.has_failed(workload))
}

/// Names the update that a workload is on. It stays the same through retries, and changes with a new commit.
pub fn update(workload: &Object) -> String {
    let update = detector(workload).map(|detector| detector.update(workload)).unwrap_or_default();
    fingerprint::digest(&[workload.uid(), &update])
}

/// A workload, healthy or not, with the live objects that declare its pods.
#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    pub workload: ObjectRef,
    /// One object, except for a HelmRelease, which has any number.
    pub declared: Result<Vec<Object>, Refusal>,
}

pub fn subjects(objects: &Objects, config: &Config) -> Vec<Subject> {
    let subject = |workload: &Object| {
        Some(Subject { workload: workload.reference(), declared: detector(workload)?.declared(workload, objects) })
    };
    workloads(objects, config).filter_map(subject).collect()
}

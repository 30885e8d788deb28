//! What trueup knows about each kind of workload. The lists, the watches, the permissions and `doctor` follow from
//! the registry here.

use jiff::Timestamp;

use super::{Finding, Need, flagger, helm, rollouts};
use crate::config::Config;
use crate::model::{Kind, Object, ObjectRef, Objects, Refusal};

const REGISTRY: &[&dyn Detector] = &[&rollouts::Rollouts, &flagger::Canaries, &helm::Releases];

pub trait Detector: Sync {
    fn kind(&self) -> Kind;

    /// Whether its status alone shows that it is healthy. A watch does not parse the spec.
    fn is_quiet(&self, workload: &Object) -> bool;

    /// Whether its status alone shows a failure, for which a watch starts a pass.
    fn has_failed(&self, workload: &Object) -> bool;

    /// Names the update that it is on. It stays the same through retries, and changes with a new release.
    fn update(&self, workload: &Object) -> String;

    /// What examining it takes. One answer can raise another need, so ask again until none is new. `retried` adds
    /// what shows whether a retry started an analysis.
    fn needs(&self, workload: &Object, context: &Context, retried: bool) -> Vec<Need>;

    /// None when it is healthy.
    fn examine(&self, workload: &Object, context: &Context) -> Option<Finding>;

    /// What [`Self::declared`] takes.
    fn declared_needs(&self, workload: &Object) -> Vec<Need>;

    /// The live objects that declare its pods.
    fn declared(&self, workload: &Object, objects: &Objects) -> Result<Vec<Object>, Refusal>;

    /// Every permission that reading and retrying it can take, but for those on its Namespace.
    fn access(&self) -> Vec<Access>;
}

/// What examining a workload depends on, besides the workload.
pub struct Context<'a> {
    pub objects: &'a Objects,
    /// The identity that goes into fingerprints.
    pub cluster: &'a str,
    pub now: Timestamp,
}

impl<'a> Context<'a> {
    pub fn new(objects: &'a Objects, cluster: &'a str, now: Timestamp) -> Self {
        Self { objects, cluster, now }
    }

    /// None when the workload is healthy.
    pub fn examine(&self, workload: &Object) -> Option<Finding> {
        detector(workload)?.examine(workload, self)
    }

    /// See [`Detector::needs`].
    pub fn needs(&self, workload: &Object, retried: bool) -> Vec<Need> {
        detector(workload).map(|detector| detector.needs(workload, self, retried)).unwrap_or_default()
    }
}

/// Verbs on a kind, or on one of its subresources.
pub struct Access {
    pub purpose: Purpose,
    pub kind: Kind,
    pub subresource: &'static str,
    pub verbs: &'static [&'static str],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Find,
    Compare,
    Explain,
    /// Only with retries on.
    Retry,
}

impl Purpose {
    pub(super) fn takes(self, verbs: &'static [&'static str], kind: Kind) -> Access {
        Access { purpose: self, kind, subresource: "", verbs }
    }
}

pub fn detectors() -> impl Iterator<Item = &'static dyn Detector> {
    REGISTRY.iter().copied()
}

pub fn detector(workload: &Object) -> Option<&'static dyn Detector> {
    detectors().find(|detector| workload.is(detector.kind()))
}

/// The kinds that can report a failure.
pub fn kinds() -> impl Iterator<Item = Kind> {
    detectors().map(Detector::kind)
}

pub fn kind_of(workload: &ObjectRef) -> Option<Kind> {
    kinds().find(|kind| workload.is(*kind))
}

/// The workloads in scope.
pub fn workloads<'a>(objects: &'a Objects, config: &'a Config) -> impl Iterator<Item = &'a Object> {
    kinds().flat_map(|kind| objects.of(kind)).filter(|object| config.cluster.in_scope(object.namespace()))
}

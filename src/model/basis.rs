//! What a proof rested on, so that a later pass can tell whether to make it again.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Edit, Refusal, Revision};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    /// Of the settings, the rollbacks, the apps and the commits that `revisions` named.
    pub digest: String,
    /// The branches, tags and ranges that the search read.
    pub revisions: BTreeSet<Revision>,
    pub at: Timestamp,
}

/// What a pull request remembers of its last proof. It is enough to report the revert, and not to publish one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastProof {
    #[serde(flatten)]
    pub basis: Basis,
    pub edits: Vec<Edit>,
    /// Each one's code, text and objects.
    pub warnings: Vec<(String, String, Vec<String>)>,
    /// For an alternative, why each member's own revert is refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Option<Refusal>>,
}

//! What a revert may change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RevertConfig {
    /// What to do when the line to revert is shared with an environment that did not fail.
    pub shared: Shared,
    /// Also revert a release that a person aborted, or whose cause is unknown.
    pub manual_aborts: bool,
    /// Add the failed tag to the ignore list of Argo CD Image Updater or Flux, where the repository holds it.
    pub ignore_failed_tag: bool,
    /// The most renders spent on finding one edit. Those of other environments do not count.
    pub max_renders: usize,
}

impl Default for RevertConfig {
    fn default() -> Self {
        Self { shared: Shared::Override, manual_aborts: false, ignore_failed_tag: true, max_renders: 300 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    /// Pin the running version in the failed environment's own file.
    Override,
    /// Open no pull request.
    Refuse,
    /// Revert the shared line, and so the other environments with it.
    Everywhere,
}

//! How trueup repeats its own calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BackoffConfig {
    /// Repeat a call to Kubernetes, git or the forge that failed for a passing reason.
    pub enabled: bool,
    /// The first wait. Each wait is lengthened at random by up to a quarter.
    pub duration: Duration,
    /// What each wait is multiplied by. Less than 1 counts as 1.
    pub factor: f32,
    /// The most repeats after the first call.
    pub steps: usize,
    /// The longest wait between calls, unless a server asks for more.
    pub cap: Duration,
    /// The wait after a rate limit that does not say when it ends.
    pub rate_limit_wait: Duration,
    /// A rate limit that ends later than this fails the call at once.
    pub rate_limit_cap: Duration,
}

impl Default for BackoffConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            duration: Duration::seconds(1),
            factor: 2.0,
            steps: 4,
            cap: Duration::seconds(30),
            rate_limit_wait: Duration::seconds(60),
            rate_limit_cap: Duration::seconds(300),
        }
    }
}

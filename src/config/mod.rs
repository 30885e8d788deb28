//! Every setting. Doc comments here become the JSON Schema and the manual's reference.

mod backoff;
mod cluster;
mod detect;
mod duration;
mod forge;
mod git;
mod kinds;
mod load;
mod pull_request;
mod render;
mod retry;
mod revert;
pub mod schema;
mod serve;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use backoff::*;
pub use cluster::*;
pub use detect::*;
pub use duration::*;
pub use forge::*;
pub use git::*;
pub use kinds::*;
pub use load::*;
pub use pull_request::*;
pub use render::*;
pub use retry::*;
pub use revert::*;
pub use serve::*;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub cluster: ClusterConfig,
    pub detect: DetectConfig,
    pub argocd: ArgoCdConfig,
    pub forge: ForgeConfig,
    pub git: GitConfig,
    pub render: RenderConfig,
    pub revert: RevertConfig,
    pub retry: RetryConfig,
    pub pull_request: PullRequestConfig,
    pub backoff: BackoffConfig,
    pub serve: ServeConfig,
}

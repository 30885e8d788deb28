//! How repositories are fetched and kept.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitConfig {
    /// Where fetched repositories are kept. The default is `trueup/git` in `XDG_CACHE_HOME` or `~/.cache`.
    pub cache_dir: Option<PathBuf>,
    /// The size of the cache after a pass, and of any one fetch, in MiB.
    pub cache_mib: u32,
    /// How many commits back trueup looks for the change that failed.
    pub history_depth: u32,
    /// The largest file that trueup reads, in MiB.
    pub max_file_mib: u32,
    /// The deadline of one fetch or push.
    pub timeout: Duration,
    /// The name on commits. A GitHub App's commits bear the App's name instead.
    pub author_name: String,
    /// The email address on commits.
    pub author_email: String,
    /// Deploy keys for repositories that apps name by an SSH address. The first match is used.
    pub ssh_keys: Vec<SshKey>,
    /// The SSH host keys to trust, in OpenSSH's format. The default is `~/.ssh/known_hosts`.
    pub known_hosts_file: Option<PathBuf>,
}

impl Default for GitConfig {
    fn default() -> Self {
        Self {
            cache_dir: None,
            cache_mib: 2048,
            history_depth: 5000,
            max_file_mib: 32,
            timeout: Duration::seconds(300),
            author_name: "trueup".into(),
            author_email: "trueup@noreply.invalid".into(),
            ssh_keys: Vec::new(),
            known_hosts_file: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SshKey {
    /// The repositories that the key opens, such as `github.com/acme/gitops` or `github.com/acme/*`.
    pub repository: String,
    /// A file that holds the private key, with no passphrase.
    pub key_file: PathBuf,
}

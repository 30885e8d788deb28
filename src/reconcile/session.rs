//! What outlives a pass: settings, clients and caches.

use std::path::Path;
use std::sync::Arc;

use super::Turns;
use crate::cluster::{self, Cluster};
use crate::config::Config;
use crate::forge::{self, Credential, Forge};
use crate::git::{self, Repositories, SetupError};
use crate::model::text::code;
use crate::model::{Code, Refusal, RepoUrl};
use crate::render::Tools;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Finds the edits, and asks the forge nothing about pull requests.
    Local,
    /// Reads all that a real pass would, and changes nothing.
    DryRun,
    Write,
}

pub struct Session {
    pub config: Arc<Config>,
    pub mode: Mode,
    /// One that could not be opened fails each pass, and hides nothing about the others.
    pub clusters: Vec<Result<Cluster, cluster::Error>>,
    pub forge: Arc<dyn Forge>,
    pub tools: Arc<Tools>,
    /// Told what a pass is busy with.
    pub on_progress: Box<dyn Fn(&str) + Send + Sync>,
    /// For the batches of every pass.
    pub turns: Turns,
    git: Arc<git::Client>,
    checkout: Option<Arc<Repositories>>,
}

impl Session {
    /// Touches no network, and has no clusters yet.
    pub fn new(config: Config, mode: Mode, checkout: Option<&Path>) -> Result<Self, SetupError> {
        let forge = forge::connect(&config)?;
        let mode = match (mode, forge.credential()) {
            (Mode::Write, Credential::None) => {
                let fix = "set TRUEUP_TOKEN or GITHUB_TOKEN, or use --dry-run to see what trueup would do";
                return Err(SetupError(format!("there are no credentials for the forge; {fix}")));
            }
            (_, Credential::None) => Mode::Local,
            (mode, _) => mode,
        };
        let git = git::Client::new(&config, Some(forge.tokens()))?;
        let checkout =
            checkout.map(|directory| Repositories::new(&git).with_checkout(directory)).transpose()?.map(Arc::new);
        let tools = Arc::new(Tools::new(&config));
        Ok(Self {
            config: config.into(),
            mode,
            clusters: Vec::new(),
            forge,
            tools,
            on_progress: Box::new(|_| {}),
            git,
            checkout,
            turns: Turns::default(),
        })
    }

    /// A fresh view of every branch. That of a checkout is the one it had at the start.
    pub fn repositories(&self) -> Arc<Repositories> {
        self.checkout.clone().unwrap_or_else(|| Repositories::new(&self.git).into())
    }

    pub(super) fn progress(&self, what: &str) {
        (self.on_progress)(what);
    }

    /// Whether trueup may keep pull requests in this repository.
    pub fn may_publish(&self, repo: &RepoUrl) -> Result<(), Refusal> {
        let (reason, next_step) = if !self.config.pull_request.allows(repo) {
            ("trueup may not write to it".into(), "Add it to `pull_request.repositories`, or make the edit by hand.")
        } else if self.mode != Mode::Local && self.forge.site().locate(repo).is_none() {
            (
                format!("trueup's forge is {}", code(self.forge.site().root())),
                "Set `--forge` and `--forge-url`, or add the host to `forge.aliases` if it is the same forge.",
            )
        } else {
            return Ok(());
        };
        Err(Refusal::new(
            Code::RepositoryNotAllowed,
            format!("The revert belongs in {}, and {reason}.", code(repo)),
            next_step,
        ))
    }
}

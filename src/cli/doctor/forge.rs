//! Whether the credentials may write to each repository that the apps name.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::{Area, Check};
use crate::config::Config;
use crate::forge::{self, Credential};
use crate::git;
use crate::model::RepoUrl;
use crate::model::text::code;
use crate::reconcile::{Mode, Session};

const AT_ONCE: usize = 8;

pub async fn check(config: Config, repositories: BTreeSet<RepoUrl>) -> Vec<Check> {
    let session = match Session::new(config, Mode::DryRun, None) {
        Ok(session) => session,
        Err(error) => {
            return vec![Area::Forge.failure(error.to_string(), "Correct the setting or the file that it names.")];
        }
    };
    let site = code(session.forge.site().root());
    let first = match session.forge.credential() {
        Credential::None => {
            let fix = "Set `TRUEUP_TOKEN`, `forge.token_file`, or `forge.app_id` with its key.";
            return vec![Area::Forge.failure(format!("there are no credentials for {site}"), fix)];
        }
        Credential::Token => Area::Forge.ok(format!("trueup has a token for {site}")),
        Credential::App => Area::Forge.ok(format!("trueup has a GitHub App's key for {site}")),
        Credential::WorkflowToken => Area::Forge.warning(
            "pull requests opened with `GITHUB_TOKEN` start no checks by themselves",
            "Give trueup a GitHub App's credentials, or a token of its own.",
        ),
    };
    let allowed = |repo: &&RepoUrl| session.config.pull_request.allows(repo);
    let mut checks = vec![first];
    let each = stream::iter(repositories.iter().filter(allowed)).map(|repo| repository(&session, repo));
    checks.extend(each.buffered(AT_ONCE).collect::<Vec<_>>().await);
    if !repositories.iter().any(|repo| session.may_publish(repo).is_ok()) {
        let message = "no app names a repository that trueup may write to, so the credentials were not tried";
        let fix = "Check `forge.url`, `pull_request.repositories` and `argocd.destinations`.";
        let report = if repositories.is_empty() { Area::warning } else { Area::failure };
        checks.push(report(Area::Forge, message, fix));
    }
    checks
}

async fn repository(session: &Session, repo: &RepoUrl) -> Check {
    const LEAVE_OUT: &str = "If no revert belongs there, leave it out of `pull_request.repositories`.";
    let name = code(repo);
    // Apps also name other people's charts.
    if let Err(refusal) = session.may_publish(repo) {
        return Area::Forge
            .warning(format!("{name} is not on this forge"), format!("{} {LEAVE_OUT}", refusal.next_step));
    }
    match write_access(session, repo).await {
        Ok(()) => Area::Forge.ok(format!("{name} accepts pushes and shows its pull requests")),
        Err(error) => Area::Forge.failure(format!("{name}: {error}"), format!("{} {LEAVE_OUT}", error.next_step())),
    }
}

async fn write_access(session: &Session, repo: &RepoUrl) -> Result<(), forge::Error> {
    session.forge.check_access(repo).await?;
    let (git, repo) = (session.repositories(), repo.clone());
    let pushed = tokio::task::spawn_blocking(move || git.check_push_access(&repo)).await;
    Ok(pushed.map_err(|error| git::Error::Rejected(error.to_string()))??)
}

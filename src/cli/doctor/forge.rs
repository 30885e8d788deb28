//! Whether the credentials may write to each repository that the apps name.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::{Area, Check};
use crate::config::Config;
use crate::forge::{self, Credential};
use crate::git;
use crate::model::text::{code, list};
use crate::model::{Checkout, Git, Refusal, RepoUrl, Revision};
use crate::reconcile::{Mode, Session, blocking};

const AT_ONCE: usize = 8;

/// Each repository comes with the revisions that apps follow in it.
pub async fn check(config: Config, repositories: BTreeMap<RepoUrl, BTreeSet<String>>) -> Vec<Check> {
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
    let mut checks = vec![first];
    let allowed = repositories.iter().filter(|(repo, _)| session.config.pull_request.allows(repo));
    let each = stream::iter(allowed).map(|(repo, revisions)| repository(&session, repo, revisions));
    checks.extend(each.buffered(AT_ONCE).concat().await);
    if !repositories.keys().any(|repo| session.may_publish(repo).is_ok()) {
        let message = "no app names a repository that trueup may write to, so the credentials were not tried";
        let fix = "Check `forge.url`, `pull_request.repositories` and `argocd.destinations`.";
        let report = if repositories.is_empty() { Area::warning } else { Area::failure };
        checks.push(report(Area::Forge, message, fix));
    }
    checks
}

async fn repository(session: &Session, repo: &RepoUrl, revisions: &BTreeSet<String>) -> Vec<Check> {
    const LEAVE_OUT: &str = "If no revert belongs there, leave it out of `pull_request.repositories`.";
    let name = code(repo);
    // Apps also name other people's charts.
    if let Err(refusal) = session.may_publish(repo) {
        let fix = format!("{} {LEAVE_OUT}", refusal.next_step);
        return vec![Area::Forge.warning(format!("{name} is not on this forge"), fix)];
    }
    let checks = async {
        write_access(session, repo).await?;
        let mut checks = vec![Area::Forge.ok(format!("{name} accepts pushes and shows its pull requests"))];
        let labels = session.forge.labels_out_of_reach(repo, &session.config.pull_request.labels).await?;
        if !labels.is_empty() {
            let message = format!("{name} has no label {}, and trueup may be unable to create one", list(labels));
            checks.push(Area::Forge.warning(message, forge::LABELS));
        }
        if !revisions.is_empty() && !session.forge.may_change_workflows(repo).await? {
            let (git, repo, revisions) = (session.repositories(), repo.clone(), revisions.clone());
            let branches = blocking(move || with_other_workflows(&*git, &repo, revisions)).await;
            let message = format!(
                "in {name}, the workflows of {} differ from the default branch's, so GitHub may refuse a revert's branch",
                list(&branches)
            );
            checks.extend((!branches.is_empty()).then(|| Area::Forge.warning(message, forge::WORKFLOWS)));
        }
        Ok(checks)
    };
    checks.await.unwrap_or_else(|error: forge::Error| {
        vec![Area::Forge.failure(format!("{name}: {error}"), format!("{} {LEAVE_OUT}", error.next_step()))]
    })
}

/// The branches with a workflow that the default branch lacks or has otherwise. What cannot be read is left to `audit`.
fn with_other_workflows(git: &dyn Git, repo: &RepoUrl, revisions: BTreeSet<String>) -> Vec<String> {
    const DIRECTORY: &str = ".github/workflows";
    let differs = |at: &Checkout| -> Result<bool, Refusal> {
        let default = git.resolve(repo, &Revision::DefaultBranch)?;
        let is_other = |path: String| Ok::<_, Refusal>(git.read(at, &path)? != git.read(&default, &path)?);
        let files = if at.commit == default.commit { Vec::new() } else { git.list(at, DIRECTORY)? };
        Ok(files.iter().any(|(name, _)| is_other(format!("{DIRECTORY}/{name}")) == Ok(true)))
    };
    let is_other = |name: &String| git.resolve(repo, &Revision::Branch(name.clone())).and_then(|at| differs(&at));
    revisions.into_iter().filter(|name| is_other(name) == Ok(true)).collect()
}

async fn write_access(session: &Session, repo: &RepoUrl) -> Result<(), forge::Error> {
    session.forge.check_access(repo).await?;
    let (git, repo) = (session.repositories(), repo.clone());
    let pushed = tokio::task::spawn_blocking(move || git.check_push_access(&repo)).await;
    Ok(pushed.map_err(|error| git::Error::Rejected(error.to_string()))??)
}

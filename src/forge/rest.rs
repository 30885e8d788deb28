//! What GitHub and Gitea do alike: credentials, backoff, paging, and creating without duplicates.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::api::{Api, Call, Reply, escape};
use super::credentials::Credentials;
use super::wire::{User, WirePull};
use super::{Author, Error, Forge, NewPull, Opened, Pull, State};
use crate::backoff::Failure;
use crate::git::{Slug, Tokens};
use crate::model::RepoUrl;
use crate::model::text::code;

const MOST_PAGES: usize = 500;
const MOST_CLOSED: usize = 500;

pub struct Dialect {
    /// The name of the parameter for a page's size, and its largest value.
    pub page: (&'static str, usize),
    /// The order in which a new pull request shifts no page.
    pub oldest_first: &'static str,
    pub last_updated_first: &'static str,
    pub pull: fn(WirePull) -> Pull,
    /// Whether a pull request was refused because it exists, or because its branch cannot be seen yet.
    pub is_race: fn(&Error) -> bool,
}

pub struct Rest {
    pub api: Arc<Api>,
    pub credentials: Arc<Credentials>,
    dialect: Dialect,
    me: OnceCell<Option<String>>,
}

impl Rest {
    pub fn new(api: Arc<Api>, credentials: Arc<Credentials>, dialect: Dialect) -> Self {
        Self { api, credentials, dialect, me: OnceCell::new() }
    }

    pub fn at(&self, repo: &RepoUrl) -> Result<Repository<'_>, Error> {
        let slug = self.api.site.locate(repo).ok_or_else(|| Error::Elsewhere(code(repo)))?;
        Ok(Repository { rest: self, slug })
    }
}

/// The calls about one repository. Paths start after `/repos/OWNER/NAME`.
pub struct Repository<'a> {
    rest: &'a Rest,
    pub slug: Slug,
}

impl Repository<'_> {
    pub fn call(&self, method: Method, path: &str, body: impl Into<Option<Value>>) -> Call {
        Call::new(method, format!("/repos/{}{path}", self.slug), body)
    }

    /// A 401 means that nothing was done, so the call is sent again if there is a newer token.
    pub async fn once(&self, call: &Call) -> Result<Reply, Error> {
        let Rest { api, credentials, .. } = self.rest;
        let token = credentials.bearer(&self.slug).await?;
        match (api.send(call, token.as_ref()).await, &token) {
            (Err(error), Some(token)) if error.status() == Some(401) && credentials.discard(token) => {
                api.send(call, credentials.bearer(&self.slug).await?.as_ref()).await
            }
            (Err(error), None) if matches!(error.status(), Some(401 | 403 | 404)) => {
                Err(Error::Credentials(format!("trueup has no token, and {error}")))
            }
            (result, _) => result,
        }
    }

    /// For a call that is safe to repeat.
    pub async fn send(&self, call: &Call) -> Result<Reply, Error> {
        self.rest.api.backoff.run("call the forge", Error::failure, || self.once(call)).await
    }

    pub async fn write(&self, method: Method, path: &str, body: Value) -> Result<Reply, Error> {
        self.send(&self.call(method, path, body)).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(&self.call(Method::GET, path, None)).await?.json()
    }

    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Reads pages to the end, or until `enough` says so of all that was read. It counts pages itself, because a
    /// `Link` may name another host.
    pub async fn pages<T: DeserializeOwned>(&self, path: &str, enough: impl Fn(&[T]) -> bool) -> Result<Vec<T>, Error> {
        let ((parameter, size), joint) = (self.rest.dialect.page, if path.contains('?') { '&' } else { '?' });
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let reply = self
                .send(&self.call(Method::GET, &format!("{path}{joint}{parameter}={size}&page={page}"), None))
                .await?;
            // Gitea gives null for an empty list, and for an item that it cannot load.
            let items = reply.json::<Option<Vec<Option<T>>>>()?.unwrap_or_default();
            let header = |name| reply.headers.get(name).and_then(|value| value.to_str().ok());
            let more = !items.is_empty()
                && match (header("link"), header("x-total-count").and_then(|total| total.parse().ok())) {
                    // A page can stay as it was while another is added after it.
                    _ if reply.is_unchanged => true,
                    (Some(link), _) => link.contains("rel=\"next\""),
                    // Gitea's timeline gives the size of the page as its total.
                    _ if path.ends_with("/timeline") => true,
                    (None, total) => total.is_some_and(|total: usize| total > all.len() + items.len()),
                };
            all.extend(items.into_iter().flatten());
            if !more || enough(&all) {
                return Ok(all);
            }
        }
        Err(Error::Reply {
            call: self.call(Method::GET, path, None).name,
            reason: format!("it has over {MOST_PAGES} pages"),
        })
    }

    /// For a call that is not safe to repeat. Before each repeat, and before giving up, `look` says whether the thing
    /// is there after all. The flag says whether one of these calls may have made it.
    pub async fn create<T, F: Future<Output = Result<Option<T>, Error>>>(
        &self,
        call: &Call,
        read: impl Fn(Reply) -> Result<T, Error>,
        is_race: impl Fn(&Error) -> bool,
        look: impl Fn() -> F,
    ) -> Result<(T, bool), Error> {
        let mut waits = self.rest.api.backoff.waits();
        let mut unanswered = false;
        loop {
            let error = match self.once(call).await {
                Ok(reply) => return Ok((read(reply)?, true)),
                Err(error) => error,
            };
            let failure = if is_race(&error) { Failure::Transient } else { error.failure() };
            // Any server error may have come after the work was done.
            unanswered |= !matches!(error, Error::Paused { .. })
                && error.is_transient()
                && error.status().is_none_or(|status| status >= 500);
            if failure == Failure::Transient
                && let Some(found) = look().await?
            {
                return Ok((found, unanswered));
            }
            tokio::time::sleep(waits.after("call the forge", failure, error)?).await;
            if unanswered && let Some(found) = look().await? {
                return Ok((found, true));
            }
        }
    }

    /// By rising number, and each once.
    pub async fn pulls(&self, query: &str, enough: impl Fn(&[WirePull]) -> bool) -> Result<Vec<Pull>, Error> {
        let pulls = self.pages(&format!("/pulls?{query}"), enough).await?;
        let by_number: BTreeMap<_, _> =
            pulls.into_iter().map(|pull| (pull.number, (self.rest.dialect.pull)(pull))).collect();
        Ok(by_number.into_values().collect())
    }

    pub async fn open_pulls(&self) -> Result<Vec<Pull>, Error> {
        self.pulls(&format!("state=open&{}", self.rest.dialect.oldest_first), |_| false).await
    }

    pub async fn closed_pulls(&self, since: Timestamp) -> Result<Vec<Pull>, Error> {
        let old = |pull: &WirePull| pull.updated_at.is_some_and(|updated| updated < since);
        let enough = |read: &[WirePull]| read.len() >= MOST_CLOSED || read.last().is_some_and(old);
        let mut pulls = self.pulls(&format!("state=closed&{}", self.rest.dialect.last_updated_first), enough).await?;
        pulls.retain(|pull| pull.closed_at.is_some_and(|closed| closed >= since));
        pulls.sort_by_key(|pull| std::cmp::Reverse((pull.closed_at, pull.number)));
        Ok(pulls)
    }

    pub async fn pull(&self, number: u64) -> Result<Pull, Error> {
        self.get(&format!("/pulls/{number}")).await.map(self.rest.dialect.pull)
    }

    pub async fn edit_pull(&self, number: u64, fields: Value) -> Result<(), Error> {
        self.write(Method::PATCH, &format!("/pulls/{number}"), fields).await.map(drop)
    }

    pub async fn ensure_pull(
        &self,
        forge: &dyn Forge,
        repo: &RepoUrl,
        new: &NewPull,
        fields: Value,
    ) -> Result<Opened, Error> {
        let Dialect { pull, is_race, .. } = self.rest.dialect;
        let look = || async {
            let pulls = forge.pulls_of(repo, &new.base, &new.branch).await?;
            Ok(pulls.into_iter().find(|pull| pull.state == State::Open && pull.base == new.base))
        };
        let call = self.call(Method::POST, "/pulls", fields);
        let (pull, is_new) = self.create(&call, |reply| reply.json().map(pull), is_race, look).await?;
        Ok(Opened { pull, is_new })
    }

    pub async fn ensure_comment(
        &self,
        forge: &dyn Forge,
        repo: &RepoUrl,
        number: u64,
        body: &str,
    ) -> Result<(), Error> {
        let look = || async {
            for comment in forge.comments(repo, number).await? {
                if comment.body.trim() == body.trim() && forge.may_write(repo, &comment.author).await? {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        if look().await?.is_none() {
            let call = self.call(Method::POST, &format!("/issues/{number}/comments"), json!({"body": body}));
            self.create(&call, |_| Ok(()), |_| false, look).await?;
        }
        Ok(())
    }

    pub async fn request_reviewers(&self, number: u64, reviewers: &[String]) -> Result<(), Error> {
        let (mut people, mut teams) = (Vec::new(), Vec::new());
        for name in reviewers.iter().map(|name| name.trim_start_matches('@')) {
            match name.split_once('/') {
                Some((_, team)) => teams.push(team),
                // Asking the author fails the whole request.
                None if self.is_me(name).await? => {}
                None => people.push(name),
            }
        }
        // Apart, because few credentials may see teams, and one name that is refused fails its whole request.
        let mut outcome = Ok(());
        for (field, names) in [("team_reviewers", teams), ("reviewers", people)] {
            if !names.is_empty() {
                let path = format!("/pulls/{number}/requested_reviewers");
                outcome = outcome.and(self.write(Method::POST, &path, json!({field: names})).await.map(drop));
            }
        }
        outcome
    }

    pub async fn may_write(&self, author: &Author) -> Result<bool, Error> {
        if author.login.is_empty() {
            return Ok(false);
        }
        if author.is_bot || self.is_me(&author.login).await? {
            return Ok(true);
        }
        let reply: Option<Value> = self.find(&format!("/collaborators/{}/permission", escape(&author.login))).await?;
        Ok(reply.is_some_and(|reply| matches!(reply["permission"].as_str(), Some("write" | "admin" | "owner"))))
    }

    async fn is_me(&self, login: &str) -> Result<bool, Error> {
        let ask = || async {
            if matches!(*self.rest.credentials, Credentials::App(_) | Credentials::None) {
                return Ok(None);
            }
            match self.send(&Call::get("/user")).await {
                // An installation's token has no user, and a narrow one may not ask.
                Err(error) if error.refusal().is_some() => Ok(None),
                reply => Ok::<_, Error>(Some(reply?.json::<User>()?.login)),
            }
        };
        Ok(self.rest.me.get_or_try_init(ask).await?.as_ref().is_some_and(|me| me.eq_ignore_ascii_case(login)))
    }

    /// `lacking` looks at the repository's description, and says what the credentials may not do.
    pub async fn check_access(&self, lacking: impl Fn(&Value) -> Option<String>) -> Result<(), Error> {
        if matches!(*self.rest.credentials, Credentials::None) {
            return Err(Error::Credentials("trueup has no token".into()));
        }
        let repository: Value = self.get("").await?;
        let frozen = ["archived", "mirror"].into_iter().find(|state| repository[state] == true);
        if let Some(why) = frozen.map(|state| format!("it is marked `{state}`")).or_else(|| lacking(&repository)) {
            return Err(Error::ReadOnly { repo: code(&self.slug), why });
        }
        self.get::<Value>(&format!("/pulls?{}=1", self.rest.dialect.page.0)).await.map(drop)
    }
}

pub async fn trusted(forge: &dyn Forge, repo: &RepoUrl, branch: &str, pulls: Vec<Pull>) -> Result<Vec<Pull>, Error> {
    let mut kept = Vec::new();
    for pull in pulls {
        if pull.branch == branch && forge.is_trusted(repo, &pull).await? {
            kept.push(pull);
        }
    }
    Ok(kept)
}

//! Takes deliveries from GitHub or Gitea. One only says where to look, and is never acted on for what it claims.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Shared;
use super::commands::is_command;
use super::leader::Role;
use super::reviews::Errand;
use crate::config::ServeConfig;
use crate::lifecycle::branch;
use crate::model::text::code;

pub const PATH: &str = "/webhook";
const SIGNATURE: &str = "x-hub-signature-256";
/// Keeps two replicas that each take the other for the leader from passing a delivery back and forth.
const FORWARDED: &str = "x-trueup-forwarded";
const LARGEST_BODY: usize = 2 << 20;
const AT_ONCE: usize = 16;
/// GitHub waits ten seconds in all.
const READ_WITHIN: Duration = Duration::from_secs(5);
const FORWARD_WITHIN: Duration = Duration::from_secs(3);

pub struct Receiver {
    secret: Secret,
    readers: Semaphore,
    client: reqwest::Client,
}

enum Secret {
    Fixed(Box<hmac::Key>),
    /// Read for each delivery, so that a mounted Secret can be rotated.
    File(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Refused {
    Unsigned,
    TooLarge,
    Malformed,
    /// The forge shows it as failed, and the leader's next resync makes up for it.
    Unavailable(&'static str),
}

impl Secret {
    fn key(&self) -> Result<hmac::Key, String> {
        let file = match self {
            Self::Fixed(key) => return Ok((**key).clone()),
            Self::File(file) => file,
        };
        let problem =
            |why: &dyn std::fmt::Display| format!("`serve.webhook_secret_file` {}: {why}", code(file.display()));
        key(&std::fs::read_to_string(file).map_err(|error| problem(&error))?).ok_or_else(|| problem(&"it is empty"))
    }
}

fn key(secret: &str) -> Option<hmac::Key> {
    let secret = secret.trim_start_matches('\u{feff}').trim();
    (!secret.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
}

impl Receiver {
    /// None without a secret.
    pub fn new(settings: &ServeConfig) -> Result<Option<Self>, String> {
        let given = std::env::var("TRUEUP_WEBHOOK_SECRET").ok().and_then(|secret| key(&secret));
        let secret = match (given, &settings.webhook_secret_file) {
            (Some(key), _) => Secret::Fixed(key.into()),
            (None, Some(file)) => Secret::File(file.clone()),
            (None, None) => return Ok(None),
        };
        secret.key()?;
        // It speaks plain HTTP to a peer, so it needs no proxy and no certificates.
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        let client = client.timeout(FORWARD_WITHIN).build().map_err(|error| error.to_string())?;
        Ok(Some(Self { secret, readers: Semaphore::new(AT_ONCE), client }))
    }

    pub async fn receive(&self, shared: &Shared, request: Request) -> (StatusCode, String) {
        let (status, result, text) = match self.take(shared, request).await {
            Ok(result) => (StatusCode::ACCEPTED, result, result),
            Err(Refused::Unsigned) => {
                (StatusCode::UNAUTHORIZED, "bad-signature", "the signature does not match the secret")
            }
            Err(Refused::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, "too-large", "a delivery may hold 2 MiB at most"),
            Err(Refused::Malformed) => {
                (StatusCode::BAD_REQUEST, "malformed", "the content type must be application/json")
            }
            Err(Refused::Unavailable(why)) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable", why),
        };
        shared.metrics.webhook(result);
        (status, format!("{text}\n"))
    }

    async fn take(&self, shared: &Shared, request: Request) -> Result<&'static str, Refused> {
        let (head, body) = request.into_parts();
        let signature = head.headers.get(SIGNATURE).ok_or(Refused::Unsigned)?;
        let tag = signature.as_bytes().strip_prefix(b"sha256=").and_then(|digits| hex::decode(digits).ok());
        let tag = tag.ok_or(Refused::Unsigned)?;
        let late = |_| Refused::Unavailable("the delivery could not be read in time");
        let (_turn, body) =
            timeout(READ_WITHIN, async { (self.readers.acquire().await, read(body).await) }).await.map_err(late)?;
        let body = body?;
        let key = self.secret.key().inspect_err(|problem| tracing::error!("{problem}"));
        let key = key.map_err(|_| Refused::Unavailable("the webhook's secret cannot be read"))?;
        hmac::verify(&key, &body, &tag).map_err(|_| Refused::Unsigned)?;

        let delivery: Delivery = serde_json::from_slice(&body).map_err(|_| Refused::Malformed)?;
        let role = *shared.role.borrow();
        match role {
            Role::Leader if !shared.draining.is_cancelled() => delivery.pass_on(shared).map(|()| "accepted"),
            Role::Standby(Some(leader)) if !head.headers.contains_key(FORWARDED) => {
                self.forward(leader, signature, body).await
            }
            _ => Err(Refused::Unavailable("no leader can take it now; the next one reads all that it missed")),
        }
    }

    async fn forward(&self, leader: SocketAddr, signature: &HeaderValue, body: Bytes) -> Result<&'static str, Refused> {
        let request =
            self.client.post(format!("http://{leader}{PATH}")).header(SIGNATURE, signature).header(FORWARDED, "1");
        match request.body(body).send().await.map(|reply| reply.status()) {
            Ok(StatusCode::ACCEPTED) => Ok("forwarded"),
            other => {
                let why = other.map_or_else(|error| error.to_string(), |status| status.to_string());
                tracing::warn!(%leader, "the leader did not take a webhook: {why}");
                Err(Refused::Unavailable("the leader did not take it; its next resync reads all that it missed"))
            }
        }
    }
}

async fn read(body: Body) -> Result<Bytes, Refused> {
    if body.size_hint().lower() > LARGEST_BODY as u64 {
        return Err(Refused::TooLarge);
    }
    match Limited::new(body, LARGEST_BODY).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(Refused::TooLarge),
        Err(_) => Err(Refused::Malformed),
    }
}

/// The header that names the event is not signed, so the event is told by its fields.
#[derive(Deserialize)]
struct Delivery {
    repository: Option<Repository>,
    /// What a push moved.
    #[serde(rename = "ref")]
    pushed: Option<String>,
    pull_request: Option<PullRequest>,
    issue: Option<Issue>,
    comment: Option<Comment>,
}

#[derive(Deserialize)]
struct Repository {
    full_name: String,
}

#[derive(Deserialize)]
struct PullRequest {
    head: Option<Head>,
}

#[derive(Deserialize)]
struct Head {
    #[serde(rename = "ref")]
    branch: String,
}

#[derive(Deserialize)]
struct Comment {
    body: Option<String>,
}

#[derive(Deserialize)]
struct Issue {
    number: u64,
}

impl Delivery {
    fn pass_on(self, shared: &Shared) -> Result<(), Refused> {
        let Some(Repository { full_name: slug }) = self.repository else { return Ok(()) };
        let branch = self.pull_request.and_then(|pull| pull.head).map(|head| head.branch);
        let is_own = |branch: &str| branch.trim_start_matches("refs/heads/").starts_with(branch::PREFIX);
        let errand = match (self.comment.and_then(|comment| comment.body), branch, self.pushed) {
            (Some(comment), ..) => {
                self.issue.filter(|_| is_command(&comment)).map(|issue| Errand::Commands(Some(issue.number)))
            }
            (None, Some(branch), _) => Some(if is_own(&branch) { Errand::Pass } else { Errand::Check }),
            // A push matters only to a revert.
            (None, None, Some(pushed)) => {
                (!is_own(&pushed) && !shared.passes.last().rollbacks.is_empty()).then_some(Errand::Pass)
            }
            (None, None, None) => None,
        };
        match errand.map(|errand| shared.inbox.add(&slug, errand)) {
            Some(false) => Err(Refused::Unavailable("too many are waiting; the next resync reads all that is missed")),
            _ => Ok(()),
        }
    }
}

//! One HTTP call to the forge's API: its deadline, its limits and the meaning of its failure.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::header::{ACCEPT, AUTHORIZATION, ETAG, IF_NONE_MATCH, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use octocrab::Octocrab;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Error;
use super::etags::{Etags, Tagged};
use crate::backoff::{Backoff, Failure};
use crate::config::{Config, ForgeKind};
use crate::git::network::{self, Network};
use crate::git::{SetupError, Site};
use crate::model::text::code;

const LARGEST_REPLY_MIB: usize = 64;
/// GitHub's longest limit is by the hour.
const LONGEST_LIMIT: Duration = Duration::from_secs(3600);
pub const GRAPHQL: &str = "/graphql";

pub struct Api {
    pub site: Site,
    pub backoff: Backoff,
    rest: String,
    graphql: String,
    accept: &'static str,
    timeout: Duration,
    network: Network,
    client: OnceCell<Octocrab>,
    etags: Etags,
    /// When the last rate limit ends.
    not_before: Mutex<Option<Instant>>,
    /// For a rate limit that does not say.
    usual_limit: Duration,
}

pub struct Call {
    method: Method,
    path: String,
    body: Option<Value>,
    /// For messages.
    pub name: String,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path, None)
    }

    pub fn new(method: Method, path: impl Into<String>, body: impl Into<Option<Value>>) -> Self {
        let path = path.into();
        let name = code(format!("{method} {}", path.split('?').next().unwrap_or_default()));
        Self { method, path, body: body.into(), name }
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// The body is that of the last such call, and the headers say nothing of it.
    pub is_unchanged: bool,
    body: Arc<[u8]>,
    call: String,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Error::Reply { call: self.call.clone(), reason: code(error) })
    }
}

impl Api {
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        let site = Site::new(&config.forge)?;
        let root = site.root();
        let (rest, graphql, accept) = match config.forge.kind {
            ForgeKind::Gitea => (format!("{root}api/v1"), String::new(), "application/json"),
            ForgeKind::Github if site.is_github_cloud() => {
                let api = format!("{}://api.{}", root.scheme(), root.authority());
                (api.clone(), format!("{api}{GRAPHQL}"), "application/vnd.github+json")
            }
            ForgeKind::Github => {
                (format!("{root}api/v3"), format!("{root}api{GRAPHQL}"), "application/vnd.github+json")
            }
        };
        let (backoff, network) = (Backoff::new(&config.backoff), Network::new(&config.forge)?);
        Ok(Self {
            site,
            backoff,
            rest,
            graphql,
            accept,
            timeout: config.forge.timeout.std(),
            network,
            client: OnceCell::new(),
            etags: Etags::default(),
            not_before: Mutex::default(),
            usual_limit: config.backoff.rate_limit_wait.std(),
        })
    }

    pub fn not_before(&self) -> Option<Instant> {
        self.not_before.lock().unwrap_or_else(PoisonError::into_inner).filter(|end| *end > Instant::now())
    }

    /// Sends the call once, unless the forge has asked for a pause. Any status but a success is an error.
    pub async fn send(&self, call: &Call, bearer: Option<&SecretString>) -> Result<Reply, Error> {
        if let Some(end) = self.not_before() {
            return Err(Error::Paused { call: call.name.clone(), left: end.saturating_duration_since(Instant::now()) });
        }
        let Ok(reply) = tokio::time::timeout(self.timeout, self.exchange(call, bearer)).await else {
            let reason = "the forge did not answer within `forge.timeout`".into();
            return Err(Error::Connection { call: call.name.clone(), reason, failure: Failure::Transient });
        };
        let reply = reply?;
        let succeeded = (200..300).contains(&reply.status);
        if succeeded && call.path != GRAPHQL {
            return Ok(reply);
        }
        let said: Value = reply.json().unwrap_or_default();
        let errors = said["errors"].as_array().map_or(&[][..], Vec::as_slice);
        if succeeded && errors.is_empty() {
            return Ok(reply);
        }
        let mut message = explanation(&said, errors).unwrap_or_else(|| "no reason given".into());
        if let Some(secret) = bearer {
            message = message.replace(secret.expose_secret(), "[token]");
        }
        let status = errors.iter().find_map(graphql_status).filter(|_| succeeded).unwrap_or(reply.status);
        let failure = Failure::of_http(status, &reply.headers, &message, jiff::Timestamp::now());
        if let Failure::RateLimited(asked) = failure {
            let end = Instant::now() + asked.unwrap_or(self.usual_limit).min(LONGEST_LIMIT);
            let mut not_before = self.not_before.lock().unwrap_or_else(PoisonError::into_inner);
            *not_before = not_before.max(Some(end));
        }
        Err(Error::Status { call: reply.call, status, message: code(message), failure })
    }

    async fn exchange(&self, call: &Call, bearer: Option<&SecretString>) -> Result<Reply, Error> {
        let unfit = |reason: String| Error::Reply { call: call.name.clone(), reason };
        let lost = |error: &(dyn std::error::Error + 'static)| Error::Connection {
            call: call.name.clone(),
            reason: code(network::root_cause(error)),
            failure: Failure::of_connection(error),
        };
        let client = self.client.get_or_try_init(|| async { self.build() }).await;
        let failure = Failure::Transient;
        let client = client.map_err(|why| Error::Connection { call: call.name.clone(), reason: code(why), failure })?;
        let address = if call.path == GRAPHQL { self.graphql.clone() } else { format!("{}{}", self.rest, call.path) };
        let mut request = http::Request::builder().method(&call.method).uri(address);
        request = request.header(ACCEPT, self.accept).header(USER_AGENT, network::USER_AGENT);
        if let Some(secret) = bearer {
            let header = HeaderValue::try_from(format!("Bearer {}", secret.expose_secret()));
            let mut header = header.map_err(|_| Error::Credentials("the token is not plain text".into()))?;
            header.set_sensitive(true);
            request = request.header(AUTHORIZATION, header);
        }
        let known = self.etags.get(&call.path).filter(|_| call.method == Method::GET);
        if let Some(known) = &known {
            request = request.header(IF_NONE_MATCH, &known.tag);
        }
        let request = client.build_request(request, call.body.as_ref()).map_err(|error| lost(&error))?;
        // octocrab follows redirects, as to a renamed repository, and drops the credentials when the origin changes.
        let (head, body) = client.execute(request).await.map_err(|error| lost(&error))?.into_parts();
        let body: Arc<[u8]> = match Limited::new(body, LARGEST_REPLY_MIB << 20).collect().await {
            Ok(body) => body.to_bytes()[..].into(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(unfit(format!("it is over {LARGEST_REPLY_MIB} MiB")));
            }
            Err(error) => return Err(lost(&*error)),
        };
        let (status, call_name) = (head.status.as_u16(), call.name.clone());
        match (status, known, head.headers.get(ETAG)) {
            (304, Some(known), _) => {
                let body = known.body.clone();
                self.etags.keep(&call.path, known);
                return Ok(Reply { status: 200, headers: head.headers, is_unchanged: true, body, call: call_name });
            }
            (200, _, Some(tag)) if call.method == Method::GET => {
                self.etags.keep(&call.path, Tagged { tag: tag.clone(), body: body.clone() });
            }
            _ => {}
        }
        Ok(Reply { status, headers: head.headers, is_unchanged: false, body, call: call_name })
    }

    /// Credentials are set call by call, because an App has different ones for each repository.
    fn build(&self) -> Result<Octocrab, String> {
        let client = self.network.client()?;
        let builder = Octocrab::builder().base_uri(self.site.root().origin().ascii_serialization());
        builder.and_then(|builder| builder.build_with_reqwest(client)).map_err(|error| network::root_cause(&error))
    }
}

/// GraphQL reports even a rate limit or its own fault under a status of success.
fn graphql_status(error: &Value) -> Option<u16> {
    match error["type"].as_str() {
        Some("RATE_LIMITED" | "RATE_LIMIT") => Some(429),
        Some("INTERNAL" | "SERVICE_UNAVAILABLE") => Some(503),
        _ => error["message"].as_str()?.starts_with("Something went wrong").then_some(500),
    }
}

fn explanation(said: &Value, errors: &[Value]) -> Option<String> {
    let detail = |error: &Value| match (error.as_str().or(error["message"].as_str()), error["field"].as_str()) {
        (Some(message), _) => Some(message.to_owned()),
        (None, field) => Some(format!("{} is {}", field?, error["code"].as_str()?)),
    };
    let parts: Vec<_> =
        std::iter::once(said).chain(errors).filter_map(detail).filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// One segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A branch's name, where the route takes its slashes as they are.
pub fn escape_path(text: &str) -> String {
    text.split('/').map(escape).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_github_has_its_own_api_address() {
        for (url, rest, graphql) in [
            ("https://github.com", "https://api.github.com", "https://api.github.com/graphql"),
            ("https://acme.ghe.com/", "https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql"),
            ("https://git.example/api/v3", "https://git.example/api/v3", "https://git.example/api/graphql"),
        ] {
            let mut config = Config::default();
            config.forge.url = url.into();
            let api = Api::new(&config).unwrap();
            assert_eq!((api.rest.as_str(), api.graphql.as_str()), (rest, graphql));
        }
    }
}

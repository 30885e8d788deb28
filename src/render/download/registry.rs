//! A chart from an OCI registry.

use regex::Regex;
use reqwest::StatusCode;
use reqwest::header::{LINK, WWW_AUTHENTICATE};
use secrecy::SecretString;
use serde_json::Value;
use url::{Position, Url};

use super::credentials::Credentials;
use super::http::{Http, Request, Response, shown};
use super::{MOST_CHART_BYTES, choose, is_exact, sha256, unavailable};
use crate::config::Trust;
use crate::git::range::Range;
use crate::model::text::code;
use crate::model::{Code, Json, Refusal};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
const MOST_JSON_BYTES: usize = 4 << 20;
const MOST_TAG_PAGES: usize = 200;

pub fn chart(http: &Http, credentials: &Credentials, url: &Url, version: &str) -> Result<Vec<u8>, Refusal> {
    let mut url = url.clone();
    if url.host_str() == Some("docker.io") {
        let _ = url.set_host(Some("registry-1.docker.io"));
    }
    let mut registry = Registry { http, credentials, url: &url, authorization: None };
    let reference = match Range::parse(version) {
        Some(_) if !is_exact(version) => {
            let tags = registry.tags()?;
            choose(version, &tags.iter().map(String::as_str).collect::<Vec<_>>(), &shown(&url))?.to_owned()
        }
        _ => version.to_owned(),
    };
    // A tag cannot hold a plus, so helm writes an underscore.
    let manifest = json(registry.object("manifests", &reference.replace('+', "_"), MOST_JSON_BYTES)?);
    let mut layers = manifest.items("/layers").iter();
    let layer = layers.find(|layer| CHART_LAYERS.iter().any(|kind| layer["mediaType"] == *kind));
    let digest = layer.and_then(|layer| layer.text("/digest"));
    let digest = digest.ok_or_else(|| {
        let reason = format!("{} at {} is an artifact but no Helm chart", shown(&url), code(&reference));
        Refusal::new(Code::UnsupportedSource, reason, "Revert the commit that it was built from by hand.")
    })?;
    registry.object("blobs", digest, MOST_CHART_BYTES)
}

struct Registry<'a> {
    http: &'a Http,
    credentials: &'a Credentials,
    url: &'a Url,
    authorization: Option<SecretString>,
}

impl Registry<'_> {
    fn endpoint(&self, kind: &str, reference: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("/v2{}", self.url.path()));
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend([kind, reference]);
        }
        url
    }

    fn object(&mut self, kind: &str, reference: &str, most_bytes: usize) -> Result<Vec<u8>, Refusal> {
        let url = self.endpoint(kind, reference);
        let content = self.get(&url, most_bytes)?.content()?;
        match reference.strip_prefix("sha256:") {
            Some(digest) if digest != sha256(&content) => {
                Err(unavailable(format!("{} does not match its digest", shown(&url))))
            }
            _ => Ok(content),
        }
    }

    fn tags(&mut self) -> Result<Vec<String>, Refusal> {
        let (mut page, mut tags) = (self.endpoint("tags", "list"), Vec::new());
        for _ in 0..MOST_TAG_PAGES {
            let response = self.get(&page, MOST_JSON_BYTES)?;
            let link = response.header(LINK).and_then(|link| link.strip_prefix('<')?.split_once('>'));
            let next = link.and_then(|(next, _)| page.join(next).ok()).filter(|next| next.origin() == page.origin());
            tags.extend(
                json(response.content()?)
                    .items("/tags")
                    .iter()
                    .filter_map(Value::as_str)
                    .map(|tag| tag.replace('_', "+")),
            );
            let Some(next) = next else { return Ok(tags) };
            page = next;
        }
        Err(unavailable(format!("{} has more than {MOST_TAG_PAGES} pages of tags", shown(self.url))))
    }

    fn get(&mut self, url: &Url, most_bytes: usize) -> Result<Response, Refusal> {
        let request = Request { accept: MANIFEST, ..Request::new(url, most_bytes) };
        let response = self.http.get(&Request { authorization: self.authorization.as_ref(), ..request })?;
        // A host that it redirected to has no say in where the login goes.
        if response.status != StatusCode::UNAUTHORIZED || response.url.origin() != url.origin() {
            return Ok(response);
        }
        self.authorization = self.answer(response.header(WWW_AUTHENTICATE).unwrap_or(""))?;
        self.http.get(&Request { authorization: self.authorization.as_ref(), ..request })
    }

    /// The login itself, or a token for it from the service that the registry names.
    fn answer(&self, challenge: &str) -> Result<Option<SecretString>, Refusal> {
        // A repository can ask for plain HTTP, but only the operator can let a login travel that way.
        let private = |url: &Url| url.scheme() == "https" || self.http.trust(url) == Ok(Trust::Listed);
        let host = &self.url[Position::BeforeHost..Position::AfterPort];
        let login = private(self.url).then(|| self.credentials.of_registry(host)).flatten();
        let parameter =
            |name: &str| Some(Regex::new(&format!(r#"\b{name}="([^"]*)""#)).ok()?.captures(challenge)?[1].to_owned());
        let realm = parameter("realm").filter(|_| challenge.to_lowercase().starts_with("bearer"));
        let Some(mut service) = realm.and_then(|realm| Url::parse(&realm).ok()) else { return Ok(login) };
        let scope = format!("repository:{}:pull", self.url.path().trim_matches('/'));
        service
            .query_pairs_mut()
            .append_pair("scope", &scope)
            .extend_pairs(parameter("service").map(|name| ("service", name)));
        let authorization = login.as_ref().filter(|_| private(&service));
        let granted =
            json(self.http.get(&Request { authorization, ..Request::new(&service, MOST_JSON_BYTES) })?.content()?);
        Ok(granted.text("/token").or(granted.text("/access_token")).map(|token| format!("Bearer {token}").into()))
    }
}

fn json(content: Vec<u8>) -> Value {
    serde_json::from_slice(&content).unwrap_or_default()
}

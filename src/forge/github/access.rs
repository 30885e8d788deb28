//! What the credentials may do, as far as GitHub tells before anything is changed.

use std::collections::BTreeMap;

use http::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::forge::api::escape;
use crate::forge::credentials::Credentials;
use crate::forge::rest::{Repository, Rest};
use crate::forge::{Credential, Error};

/// None unless trueup is an App.
async fn granted(rest: &Rest, at: &Repository<'_>) -> Result<Option<BTreeMap<String, String>>, Error> {
    let Credentials::App(app) = &*rest.credentials else { return Ok(None) };
    Ok(Some(rest.api.backoff.run("call the forge", Error::failure, || app.grant(&at.slug)).await?.permissions))
}

fn may_write(granted: &BTreeMap<String, String>, permission: &str) -> bool {
    granted.get(permission).is_some_and(|level| level == "write")
}

pub async fn check(rest: &Rest, at: &Repository<'_>) -> Result<(), Error> {
    let ungranted = (granted(rest, at).await?)
        .and_then(|granted| ["contents", "pull_requests"].into_iter().find(|name| !may_write(&granted, name)));
    // The repository's own list of permissions is a user's: for an installation it is all false.
    let token = rest.credentials.bearer(&at.slug).await?;
    let is_user = token.is_some_and(|token| !token.expose_secret().starts_with("ghs_"));
    let lacking = |repository: &Value| match ungranted {
        Some(name) => Some(format!("the App's installation may not write `{name}`")),
        None => (is_user && repository["permissions"]["push"] == false)
            .then(|| "the token's account may only read it".into()),
    };
    at.check_access(lacking).await?;
    if rest.credentials.kind() == Credential::WorkflowToken { try_to_open(at).await } else { Ok(()) }
}

/// `GITHUB_TOKEN` may read neither its own permissions nor the setting that lets Actions create pull requests. So this
/// asks for one from a branch to itself, which can never exist, and sees on what grounds GitHub refuses.
async fn try_to_open(at: &Repository<'_>) -> Result<(), Error> {
    let branch = at.get::<Value>("").await?["default_branch"].take();
    match at.write(Method::POST, "/pulls", json!({"base": branch, "head": branch, "title": "trueup doctor"})).await {
        Err(error) if error.status() == Some(422) && !error.says("not permitted") => Ok(()),
        reply => reply.map(drop),
    }
}

/// Whether an App has this permission, or a classic token this scope. Other tokens do not tell.
pub async fn holds(rest: &Rest, at: &Repository<'_>, permission: &str, scope: &str) -> Result<bool, Error> {
    if let Some(granted) = granted(rest, at).await? {
        return Ok(may_write(&granted, permission));
    }
    let reply = at.send(&at.call(Method::GET, "", None)).await?;
    let scopes = reply.headers.get("x-oauth-scopes").and_then(|scopes| scopes.to_str().ok());
    Ok(scopes.is_some_and(|scopes| scopes.split(',').any(|held| held.trim() == scope)))
}

pub async fn labels_out_of_reach(rest: &Rest, at: &Repository<'_>, labels: &[String]) -> Result<Vec<String>, Error> {
    let mut absent = Vec::new();
    if !labels.is_empty() && !holds(rest, at, "issues", "repo").await? {
        for label in labels {
            if at.find::<Value>(&format!("/labels/{}", escape(label))).await?.is_none() {
                absent.push(label.clone());
            }
        }
    }
    Ok(absent)
}

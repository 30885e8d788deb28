//! Where the token comes from. Nothing here implements `Debug`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretString;

use super::api::Api;
use super::app::App;
use super::{Credential, Error};
use crate::config::{ForgeConfig, ForgeKind};
use crate::git::{self, SetupError, Slug};
use crate::model::text::code;

pub enum Credentials {
    None,
    Fixed(SecretString, Credential),
    /// Read for each call, so that a mounted Secret can be rotated.
    File(PathBuf),
    App(App),
}

impl Credentials {
    pub fn find(
        config: &ForgeConfig,
        api: &Arc<Api>,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, SetupError> {
        // A workflow passes an unset secret as an empty string.
        let variable =
            |name: &str| environment(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let is_github = config.kind == ForgeKind::Github;
        if let Some(id) = config.app_id {
            let pem = match (variable("TRUEUP_APP_KEY"), &config.app_key_file) {
                _ if !is_github => Err("forge.app_id is for GitHub only; give Gitea a token".into()),
                (Some(pem), _) => Ok(pem),
                (None, Some(file)) => read("forge.app_key_file", file),
                (None, None) => Err("forge.app_id needs the App's key, in forge.app_key_file or TRUEUP_APP_KEY".into()),
            };
            return App::new(api.clone(), id, &pem.map_err(SetupError)?).map(Self::App);
        }
        if config.app_key_file.is_some() {
            return Err(SetupError("forge.app_key_file needs forge.app_id, from the App's page".into()));
        }
        let (source, text) = match (variable("TRUEUP_TOKEN"), &config.token_file, variable("GITHUB_TOKEN")) {
            (Some(text), ..) => ("TRUEUP_TOKEN", text),
            (None, Some(file), _) => return read_token(file).map(|_| Self::File(file.clone())).map_err(SetupError),
            (None, None, Some(text)) => ("GITHUB_TOKEN", text),
            (None, None, None) => return Ok(Self::None),
        };
        let in_workflow = is_github && variable("GITHUB_ACTIONS").is_some() && text.starts_with("ghs_");
        let is_workflows = in_workflow && variable("GITHUB_TOKEN").as_ref() == Some(&text);
        let kind = if is_workflows { Credential::WorkflowToken } else { Credential::Token };
        Ok(Self::Fixed(token(source, &text).map_err(SetupError)?, kind))
    }

    pub fn kind(&self) -> Credential {
        match self {
            Self::None => Credential::None,
            Self::Fixed(_, kind) => *kind,
            Self::File(_) => Credential::Token,
            Self::App(_) => Credential::App,
        }
    }

    pub async fn bearer(&self, repository: &Slug) -> Result<Option<SecretString>, Error> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(token, _) => Ok(Some(token.clone())),
            Self::File(file) => read_token(file).map(Some).map_err(Error::Credentials),
            Self::App(app) => Ok(Some(app.grant(repository).await?.token)),
        }
    }
}

#[async_trait]
impl git::Tokens for Credentials {
    async fn token(&self, repository: &Slug) -> Result<Option<SecretString>, git::Error> {
        match self.bearer(repository).await {
            Ok(token) => Ok(token),
            // It may be public.
            Err(Error::NotInstalled(_)) => Ok(None),
            Err(error) if error.is_transient() => {
                Err(git::Error::Unavailable { reason: error.to_string(), failure: error.failure() })
            }
            Err(error) => Err(git::Error::Denied(error.to_string())),
        }
    }

    fn discard(&self, token: &SecretString) -> bool {
        let Self::App(app) = self else { return false };
        app.discard(token);
        true
    }
}

fn read(setting: &str, file: &Path) -> Result<String, String> {
    std::fs::read_to_string(file).map_err(|error| format!("{setting} {}: {error}", code(file.display())))
}

fn read_token(file: &Path) -> Result<SecretString, String> {
    token("forge.token_file", read("forge.token_file", file)?.trim_start_matches('\u{feff}').trim())
}

fn token(source: &str, text: &str) -> Result<SecretString, String> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{source} must hold the token alone, on one line"));
    }
    Ok(text.into())
}

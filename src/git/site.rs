//! Which repositories live on the forge, and at what address.

use std::fmt;

use url::Url;

use super::SetupError;
use crate::config::{ForgeConfig, ForgeKind};
use crate::model::RepoUrl;
use crate::model::text::code;

#[derive(Debug, Clone)]
pub struct Site {
    /// Ends with a slash.
    root: Url,
    aliases: Vec<String>,
}

/// `owner/name`, in characters that are safe in a URL's path.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Slug {
    pub owner: String,
    pub name: String,
}

impl fmt::Display for Slug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

impl Site {
    pub fn new(config: &ForgeConfig) -> Result<Self, SetupError> {
        let invalid = |why: &str| SetupError(format!("forge.url {why}; write one like https://git.example.com"));
        let mut root = Url::parse(config.url.trim()).map_err(|_| invalid("is no URL"))?;
        if !matches!(root.scheme(), "http" | "https") {
            return Err(invalid("must start with https:// or http://"));
        }
        if !root.username().is_empty() || root.password().is_some() || root.query().or(root.fragment()).is_some() {
            return Err(invalid("may hold no credentials and no query"));
        }
        // People paste the API's address as often as the site's.
        let host = root.host_str().unwrap_or_default().to_owned();
        if let Some(site) = host.strip_prefix("api.").filter(|site| is_github_cloud(site)) {
            root.set_host(Some(site)).map_err(|_| invalid("is no URL"))?;
        }
        let path = root.path().trim_end_matches('/');
        let path = path.strip_suffix("/api/v3").or(path.strip_suffix("/api/v1")).unwrap_or(path);
        root.set_path(&format!("{path}/"));
        if config.kind == ForgeKind::Gitea && root.host_str().is_some_and(is_github_cloud) {
            return Err(invalid("must name your Gitea"));
        }
        if let Some(alias) = config.aliases.iter().find(|alias| alias.contains(['/', '@']) || alias.is_empty()) {
            return Err(SetupError(format!("forge.aliases holds {}; write a host, or a host and port", code(alias))));
        }
        Ok(Self { root, aliases: config.aliases.iter().map(|alias| alias.to_lowercase()).collect() })
    }

    pub fn root(&self) -> &Url {
        &self.root
    }

    /// github.com and its regional twins serve the API from a host of its own.
    pub fn is_github_cloud(&self) -> bool {
        self.root.host_str().is_some_and(is_github_cloud)
    }

    /// Nothing for a repository elsewhere. Another HTTP port of the forge's host is elsewhere.
    pub fn locate(&self, repo: &RepoUrl) -> Option<Slug> {
        let url = repo.url();
        let web = matches!(url.scheme(), "http" | "https");
        let with_port = url.port_or_known_default().map(|port| format!("{}:{port}", repo.host()));
        let alias = self.aliases.iter().any(|alias| alias == repo.host() || Some(alias) == with_port.as_ref());
        let same = self.root.host_str() == Some(repo.host()) && (!web || url.port() == self.root.port());
        let prefix = self.root.path().trim_start_matches('/');
        let path = match repo.path().strip_prefix(prefix).filter(|_| web) {
            Some(path) if alias || same => path,
            None if alias || (same && !web) => repo.path(),
            _ => return None,
        };
        let safe = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (owner, name) = path.split_once('/').filter(|(owner, name)| safe(owner) && safe(name))?;
        Some(Slug { owner: owner.into(), name: name.into() })
    }
}

fn is_github_cloud(host: &str) -> bool {
    host == "github.com" || host.ends_with(".ghe.com")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(url: &str) -> Result<Site, SetupError> {
        let aliases = vec!["SSH.example.com".into(), "gitea.svc:3000".into()];
        Site::new(&ForgeConfig { url: url.into(), aliases, ..ForgeConfig::default() })
    }

    fn locate(forge: &str, repo: &str) -> Option<String> {
        site(forge).unwrap().locate(&RepoUrl::parse(repo).unwrap()).map(|slug| slug.to_string())
    }

    #[test]
    fn every_spelling_and_alias_finds_the_forge() {
        for repo in [
            "https://example.com/git/acme/shop.git",
            "http://EXAMPLE.com/git/acme/shop",
            "git@example.com:acme/shop.git",
            "ssh://git@ssh.example.com:2222/acme/shop",
            "http://gitea.svc:3000/acme/shop",
        ] {
            assert_eq!(locate("https://example.com/git/api/v1/", repo).as_deref(), Some("acme/shop"), "{repo}");
        }
        assert!(locate("https://api.github.com", "ssh://git@ssh.github.com:443/acme/shop").is_some());
    }

    #[test]
    fn lookalikes_are_elsewhere() {
        for repo in [
            "https://example.com:8443/git/acme/shop",
            "https://example.com.example.net/git/acme/shop",
            "https://example.com@example.net/git/acme/shop",
            "https://example.com/acme/shop",
            "https://example.com/git/acme/shop/more",
            "https://example.com/git/acme/a%2F..%2Fb",
            "http://gitea.svc:3001/acme/shop",
        ] {
            assert_eq!(locate("https://example.com/git", repo), None, "{repo}");
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_being_repeated() {
        for url in ["example.com", "ssh://example.com", "https://me:hunter2@example.com", "https://example.com?hunter2"]
        {
            let message = site(url).unwrap_err().to_string();
            assert!(message.starts_with("forge.url") && !message.contains("hunter2"), "{message}");
        }
    }
}

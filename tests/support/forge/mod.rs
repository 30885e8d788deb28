//! A real Gitea, and a GitHub fake that serves real git, behind one interface.

mod fault;
pub mod gitea;
pub mod github;
mod hosted;
pub mod http;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

pub use fault::Fault;
#[allow(unused_imports)] // Unit tests share this module, and use less of it.
pub use hosted::{Hosted, PullView};

use super::tools;
use fault::{Front, Hang};
use gitea::Gitea;
use github::GitHub;
use http::{Listener, Request, Response};

/// Both forges cut their pages this short, so that a few pull requests fill several.
pub const PAGE: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Who {
    /// Owns every repository, and reviews.
    Owner,
    /// May write.
    Trueup,
    /// May read.
    Stranger,
}

impl Who {
    pub const ALL: [Who; 3] = [Who::Owner, Who::Trueup, Who::Stranger];

    pub fn login(self) -> &'static str {
        ["acme", "trueup", "stranger"][self as usize]
    }
}

#[derive(Clone)]
enum Backend {
    GitHub(Arc<GitHub>),
    Gitea(&'static Gitea),
}

/// A forge as trueup reaches it. What a test does through [`Hosted`] is neither recorded nor spoiled.
pub struct Forge {
    /// For `--forge`.
    pub kind: &'static str,
    /// For `--forge-url`.
    pub url: String,
    /// For `TRUEUP_TOKEN`.
    pub token: String,
    pub port: u16,
    backend: Backend,
    front: Arc<Front>,
    listeners: Vec<Listener>,
}

impl Forge {
    pub fn github() -> Option<Self> {
        tools::available(&["git"]).then(|| Self::start("github", Backend::GitHub(Arc::new(GitHub::new()))))
    }

    pub fn gitea() -> Option<Self> {
        tools::available(&["git", "gitea"]).then(|| Self::start("gitea", Backend::Gitea(Gitea::shared())))
    }

    fn start(kind: &'static str, backend: Backend) -> Self {
        let front = Arc::new(Front::default());
        let (spoiler, behind, direct) = (front.clone(), backend.clone(), backend.clone());
        let listeners = vec![
            Listener::http(move |request| spoiler.pass(&request, |request| behind.answer(request))),
            Listener::http(move |request| direct.answer(&request)),
        ];
        let (url, port, token) = (listeners[0].url(), listeners[0].port, backend.token(Who::Trueup));
        Self { kind, url, token, port, backend, front, listeners }
    }

    pub fn flags(&self) -> [&str; 4] {
        ["--forge", self.kind, "--forge-url", &self.url]
    }

    pub fn token_of(&self, who: Who) -> String {
        self.backend.token(who)
    }

    /// The fake's own controls: its App, its tokens and its settings.
    pub fn fake(&self) -> &Arc<GitHub> {
        let Backend::GitHub(github) = &self.backend else { panic!("Gitea is no fake") };
        github
    }

    /// An empty private repository. On Gitea, which tests share, the name gains a number.
    pub fn create(&self, name: &str) -> Hosted {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = match &self.backend {
            Backend::GitHub(github) => {
                github.create(Who::Owner.login(), name);
                name.to_owned()
            }
            Backend::Gitea(_) => {
                let name = format!("{name}-{}", COUNT.fetch_add(1, Ordering::SeqCst));
                let fields = json!({"name": name, "private": true, "default_branch": "main"});
                self.backend.call(Who::Owner, "POST", "/user/repos", &fields);
                for (who, permission) in [(Who::Trueup, "write"), (Who::Stranger, "read")] {
                    let path = format!("/repos/acme/{name}/collaborators/{}", who.login());
                    self.backend.call(Who::Owner, "PUT", &path, &json!({"permission": permission}));
                }
                name
            }
        };
        self.hosted(Who::Owner.login(), name)
    }

    /// A repository of another organisation, on the fake.
    pub fn create_in(&self, organisation: &str, name: &str) -> Hosted {
        self.fake().create(organisation, name);
        self.hosted(organisation, name.into())
    }

    fn hosted(&self, owner: &str, name: String) -> Hosted {
        Hosted::new(self.backend.clone(), format!("{owner}/{name}"), &self.url, self.listeners[1].port)
    }

    /// Spoils the next call of this method whose path and query contain `part`.
    pub fn fail(&self, method: &str, part: &str, fault: Fault) {
        self.front.faults.lock().unwrap().push((method.into(), part.into(), fault));
    }

    /// These calls get no answer until the result is dropped.
    pub fn hang(&self, holds: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Arc<Hang> {
        let hang = Arc::new(Hang { holds: Box::new(holds), calls: AtomicUsize::new(0) });
        *self.front.hang.lock().unwrap() = Arc::downgrade(&hang);
        hang
    }

    /// While it is down, every call is answered with 503.
    pub fn set_down(&self, down: bool) {
        self.front.down.store(down, Ordering::SeqCst);
    }

    /// The calls since this or [`Self::take_writes`] was last asked.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.front.log.lock().unwrap())
    }

    /// Those of [`Self::take_requests`] that can change something, as `METHOD path`.
    pub fn take_writes(&self) -> Vec<String> {
        self.take_requests()
            .iter()
            .filter(|request| request.is_write())
            .map(|request| format!("{} {}", request.method, request.path()))
            .collect()
    }
}

impl Drop for Forge {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let unused: Vec<_> =
            self.front.faults.lock().unwrap().iter().map(|(method, part, _)| format!("{method} {part}")).collect();
        assert!(unused.is_empty(), "these faults never struck: {unused:?}");
        if let Backend::GitHub(github) = &self.backend {
            assert_eq!(github.take_violations(), [""; 0], "calls broke GitHub's API description");
        }
    }
}

impl Backend {
    fn token(&self, who: Who) -> String {
        match self {
            Self::GitHub(_) => GitHub::token(who),
            Self::Gitea(gitea) => gitea.token(who).into(),
        }
    }

    fn answer(&self, request: &Request) -> Option<Response> {
        match self {
            Self::GitHub(github) => Some(github.answer(request)),
            Self::Gitea(gitea) => request.send(gitea.port),
        }
    }

    fn attempt(&self, who: Who, method: &str, path: &str, body: &Value) -> Response {
        let version = if matches!(self, Self::GitHub(_)) { "v3" } else { "v1" };
        let request =
            Request::new(method, &format!("/api/{version}{path}"), &format!("Bearer {}", self.token(who)), body);
        self.answer(&request).unwrap()
    }

    fn call(&self, who: Who, method: &str, path: &str, body: &Value) -> Value {
        let response = self.attempt(who, method, path, body);
        assert!(
            response.status < 300,
            "{method} {path}: {} {}",
            response.status,
            String::from_utf8_lossy(&response.body)
        );
        response.json()
    }
}

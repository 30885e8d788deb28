//! What the incidents under the real Argo CD and the real Flux share: one cluster, the manifests, and the way from a
//! bad commit through the pull request to a healthy end.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::{Value, json};

use super::nodes;
use super::stage::Stage;
use crate::support::cluster::Kube;
use crate::support::cluster::objects::{RUNNING, object};
use crate::support::forge::Forge;
use crate::support::tools;

/// The cluster of all these tests, which keep apart by namespace. Pods of the failed image crash there.
pub fn cluster() -> &'static Kube {
    static KUBE: OnceLock<Kube> = OnceLock::new();
    KUBE.get_or_init(|| {
        std::thread::spawn(|| {
            let kube = KUBE.wait();
            loop {
                let pods = kube.call("GET", "/api/v1/pods?fieldSelector=status.phase=Pending", &Value::Null).1;
                for mut pod in pods["items"].as_array().cloned().into_iter().flatten() {
                    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
                    nodes::run_pod(kube, &pod, true);
                }
                std::thread::sleep(Duration::from_millis(250));
            }
        });
        nodes::start("deployment,replicaset,statefulset,daemonset,job,serviceaccount,garbagecollector")
    })
}

/// The path that a variable names. Without it the test is skipped.
pub fn given(variable: &str, what: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        tools::skip(&format!("set {variable} to {what}"));
    }
    path
}

/// An app that a controller deploys from the folder `prod`.
pub trait App {
    /// Has the controller read git now.
    fn refresh(&self, stage: &Stage);

    /// Whether it has deployed this commit, and finds all well.
    fn is_healthy_on(&self, stage: &Stage, commit: &str) -> bool;

    /// What to print when a test fails.
    fn objects(&self, stage: &Stage) -> Vec<Value>;
}

pub struct Play<A: App> {
    pub stage: Stage,
    pub app: A,
    last_pass: RefCell<Value>,
    /// The first commit, to which the revert must return.
    good: String,
}

/// What the pull request and its entry say.
pub struct Reverted {
    pub body: String,
    kind: String,
    warnings: Vec<String>,
}

impl Reverted {
    #[track_caller]
    pub fn assert(&self, kind: &str, warnings: &[&str], facts: &[&str]) {
        assert_eq!((&*self.kind, Vec::from_iter(self.warnings.iter().map(String::as_str))), (kind, warnings.into()));
        for fact in facts {
            assert!(self.body.contains(fact), "{fact} is not in {}", self.body);
        }
        assert!(!self.body.contains("from-the-log"), "{}", self.body);
    }
}

impl<A: App> Play<A> {
    /// These files are committed and deployed.
    pub fn start(namespace: &'static str, files: &[(&str, &str)], app: impl FnOnce(&Stage) -> A) -> Option<Self> {
        given("TRUEUP_TEST_CRDS", "the folders of upstream's CRDs")?;
        let forge = Forge::gitea().filter(|_| tools::available(&[nodes::PROGRAMS, &["kustomize"]].concat()))?;
        let mut stage = Stage::on(cluster(), forge, PathBuf::new(), namespace, &[]);
        stage.kubeconfig = cluster().kubeconfig_as("trueup", "trueup");
        let good = stage.repo.commit("Release 1.4.0", files);
        let play = Self { app: app(&stage), stage, last_pass: RefCell::default(), good };
        play.until_healthy();
        Some(play)
    }

    pub fn ship(&self, files: &[(&str, &str)]) {
        self.stage.repo.commit("Release 1.5.0", files);
        self.app.refresh(&self.stage);
    }

    pub fn until_healthy(&self) {
        let commit = self.stage.repo.work.git(&["rev-parse", "HEAD"]);
        tools::until("a healthy app", || {
            std::thread::sleep(Duration::from_millis(500));
            self.app.is_healthy_on(&self.stage, &commit).then_some(())
        });
    }

    /// One `trueup run` with both groups. It gives the entries.
    pub fn pass(&self) -> Vec<Value> {
        let config = self.stage.kube.home().join(format!("{}.yaml", self.stage.namespace));
        std::fs::write(&config, "detect: {include: [stalled, undone], grace: 1s, deadline: 5s}").unwrap();
        let entries = self.stage.entries(&["--namespace", "argocd", "--config", config.to_str().unwrap()]);
        self.last_pass.replace(entries.clone());
        entries.as_array().unwrap().clone()
    }

    /// Runs passes until there is a pull request, and merges it. That must restore the first commit's files.
    pub fn revert(&self) -> Reverted {
        let entry = tools::until("a pull request", || {
            std::thread::sleep(Duration::from_secs(2));
            let mut entries = self.pass();
            assert!(entries.len() < 2 && entries.iter().all(|entry| entry["action"] != "refuse"));
            entries.pop().filter(|entry| entry["pull_request"].is_string())
        });
        let [pull] = self.stage.pulls().try_into().unwrap();
        let repo = &self.stage.repo;
        repo.merge(pull.number);
        repo.pull();
        assert_eq!(repo.work.git(&["diff", &self.good]), "");
        self.app.refresh(&self.stage);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let warnings = entry["warnings"].as_array().into_iter().flatten().map(|it| text(&it["code"])).collect();
        Reverted { body: pull.body, kind: text(&entry["kind"]), warnings }
    }

    /// The app is healthy with only good pods, and trueup has no more to say.
    pub fn finish(&self) {
        self.until_healthy();
        tools::until("only good pods", || {
            let pods = self.stage.kube.list("v1", "Pod", self.stage.namespace);
            let images = pods.iter().filter(|pod| pod["status"]["phase"] == "Running");
            let images: Vec<_> = images.map(|pod| &pod["spec"]["containers"][0]["image"]).collect();
            (images == [RUNNING; 2]).then_some(())
        });
        assert_eq!((self.pass(), self.stage.pulls().len()), (Vec::new(), 1));
    }

    /// Ships these files, and plays the incident to its end.
    pub fn fail_with(&self, files: &[(&str, &str)]) -> Reverted {
        self.ship(files);
        let reverted = self.revert();
        self.finish();
        reverted
    }
}

impl<A: App> Drop for Play<A> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The last pass gave {:#}", self.last_pass.borrow());
            for object in self.app.objects(&self.stage) {
                eprintln!("{} has the status {:#}", object["kind"], self.stage.kube.get(&object)["status"]);
            }
        }
    }
}

/// A workload of two pods. `own` holds the other lines of its spec.
pub fn workload(kind: &str, own: &str, image: &str) -> String {
    let api_version = if kind == "Rollout" { "argoproj.io/v1alpha1" } else { "apps/v1" };
    format!(
        "apiVersion: {api_version}
kind: {kind}
metadata:
  name: cart
spec:
  {own}
  selector:
    matchLabels: {{app: cart}}
  template:
    metadata:
      labels: {{app: cart}}
    spec:
      containers:
        - name: cart
          image: {image}
"
    )
}

pub fn deployment(image: &str) -> String {
    workload("Deployment", "replicas: 2", image)
}

/// A Job that is tried once.
pub fn job(annotations: &str, image: &str) -> String {
    format!(
        "apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {{{annotations}}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: {image}
"
    )
}

pub fn service(port: u32) -> String {
    format!("apiVersion: v1\nkind: Service\nmetadata:\n  name: cart\nspec:\n  ports:\n    - port: {port}\n")
}

/// A Secret with trueup's own login to Gitea.
pub fn login(stage: &Stage, namespace: &str) -> Value {
    let data = json!({"url": stage.repo.url, "username": "trueup", "password": stage.forge.token});
    object("v1", "Secret", namespace, stage.namespace, json!({"stringData": data}))
}

//! Stalled releases, failed syncs and rollbacks by hand under the real Argo CD.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Once, OnceLock};

use serde_json::{Value, json};

use super::gitops::{App, Play, cluster, deployment, given, job, login, service, workload};
use super::stage::Stage;
use crate::support::cluster::objects::{FAILED, PATH, RUNNING, object};
use crate::support::tools::{self, free_port};

/// Its pods run, and a person rolls it back all the same.
const UNWANTED: &str = "reg.example/cart:1.4.1";
const HOOK: &str = "argocd.argoproj.io/hook: PreSync";

/// Starts Argo CD once, and gives the port of its API.
fn argo_cd(program: &Path) -> u16 {
    static PORT: OnceLock<u16> = OnceLock::new();
    *PORT.get_or_init(|| {
        let (kube, bin) = (cluster(), cluster().home().join("argocd"));
        std::fs::create_dir(&bin).unwrap();
        // The program takes its role from its name.
        for name in ["argocd", "argocd-server", "argocd-repo-server", "argocd-application-controller"] {
            symlink(program, bin.join(name)).unwrap();
        }
        // Argo CD asks this script for each commit's signature, and no commit here has one.
        std::fs::write(bin.join("git-verify-wrapper.sh"), "#!/bin/sh\n").unwrap();
        std::fs::set_permissions(bin.join("git-verify-wrapper.sh"), PermissionsExt::from_mode(0o755)).unwrap();

        let own = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}});
        let mut secret = object("v1", "Secret", "argocd", "argocd-secret", own.clone());
        secret["stringData"] = json!({"server.secretkey": "only-on-loopback"});
        let anything = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
        kube.create_all(&[
            object("v1", "ConfigMap", "argocd", "argocd-cm", own.clone()),
            object("v1", "ConfigMap", "argocd", "argocd-rbac-cm", own),
            secret,
            object("argoproj.io/v1alpha1", "AppProject", "argocd", "default", json!({"spec": anything})),
        ]);

        let mut variables = vec![
            ("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap())),
            ("KUBECONFIG", kube.kubeconfig("argocd").display().to_string()),
            ("ARGOCD_FAKE_IN_CLUSTER", "true".into()),
            ("ARGOCD_GPG_ENABLED", "false".into()),
        ];
        for name in ["HOME", "TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"] {
            std::fs::create_dir(bin.join(name)).unwrap();
            variables.push((name, bin.join(name).display().to_string()));
        }
        let [redis, repos, api] = [(); 3].map(|()| free_port());
        let flags = format!("--bind\n127.0.0.1\n--port\n{redis}\n--dir\n{}", bin.display());
        kube.run_beside("redis-server".as_ref(), &flags, &[]);
        let client = format!("--repo-server=127.0.0.1:{repos}");
        for (name, own) in [
            ("argocd-repo-server", format!("--address=127.0.0.1\n--port={repos}")),
            ("argocd-server", format!("--address=127.0.0.1\n--port={api}\n--insecure\n--disable-auth\n{client}")),
            ("argocd-application-controller", client),
        ] {
            let flags = format!("--redis=127.0.0.1:{redis}\n--metrics-port={}\n{own}", free_port());
            kube.run_beside(&bin.join(name), &flags, &variables);
            let port = if name == "argocd-repo-server" { repos } else { api };
            tools::until(name, || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        }
        api
    })
}

struct Application {
    object: Value,
    program: PathBuf,
    port: u16,
}

impl App for Application {
    fn refresh(&self, stage: &Stage) {
        stage.kube.patch(&self.object, json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}));
    }

    fn is_healthy_on(&self, stage: &Stage, commit: &str) -> bool {
        let status = stage.kube.get(&self.object)["status"].take();
        (&status["sync"]["revision"], &status["sync"]["status"]) == (&json!(commit), &json!("Synced"))
            && status["health"]["status"] == "Healthy"
            && matches!(status["operationState"]["phase"].as_str(), Some("Succeeded" | "Failed"))
    }

    fn objects(&self, _: &Stage) -> Vec<Value> {
        vec![self.object.clone()]
    }
}

impl Play<Application> {
    /// An app with auto-sync, which gives up on a failed sync at once.
    fn new(namespace: &'static str, files: &[(&str, &str)]) -> Option<Self> {
        let program = given("TRUEUP_TEST_ARGOCD", "the program argocd")?;
        tools::available(&["redis-server"]).then_some(())?;
        Self::start(namespace, files, |stage| {
            let (port, mut secret) = (argo_cd(&program), login(stage, "argocd"));
            secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "repository"});
            let spec = json!({
                "project": "default",
                "source": {"repoURL": stage.repo.url, "path": "prod", "targetRevision": "main"},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
                "syncPolicy": {"automated": {}, "retry": {"limit": 0}},
            });
            let object = object("argoproj.io/v1alpha1", "Application", "argocd", namespace, json!({"spec": spec}));
            stage.kube.create_all(&[secret, object.clone()]);
            Application { object, program, port }
        })
    }

    fn with_rollouts(namespace: &'static str, files: &[(&str, &str)]) -> Option<Self> {
        static STARTED: Once = Once::new();
        let program = given("TRUEUP_TEST_ROLLOUTS_CONTROLLER", "the controller's program")?;
        given("TRUEUP_TEST_ARGOCD", "the program argocd")?;
        STARTED.call_once(|| {
            let flags = format!("--leader-elect=false\n--metricsPort={}\n--healthzPort={}", free_port(), free_port());
            let kubeconfig = cluster().kubeconfig("argo-rollouts").display().to_string();
            let variables = [("KUBECONFIG", kubeconfig), ("POD_NAMESPACE", "argo-rollouts".into())];
            cluster().run_beside(&program, &flags, &variables);
        });
        Self::new(namespace, files)
    }

    fn set_policy(&self, policy: Value) {
        self.stage.kube.patch(&self.app.object, json!({"spec": {"syncPolicy": policy}}));
    }

    fn argocd(&self, arguments: &[&str]) {
        let mut command = Command::new(&self.app.program);
        command.args(arguments).args(["--plaintext", &format!("--server=127.0.0.1:{}", self.app.port)]);
        let output = command.env_clear().env("HOME", self.stage.kube.home()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// A release that deploys well, and is no entry.
    fn ship_well(&self, manifest: &str) {
        self.ship(&[(PATH, manifest)]);
        self.until_healthy();
        assert_eq!(self.pass(), [Value::Null; 0]);
    }

    /// Sends the patch of `kubectl argo rollouts undo`, under that program's name.
    fn undo_rollout(&self, holder: &str, manifest: &str) {
        let template = serde_yaml::from_str::<Value>(manifest).unwrap()["spec"]["template"].take();
        let patch = json!([{"op": "replace", "path": "/spec/template", "value": template}]).to_string();
        self.stage.kubectl(&["patch", holder, "--field-manager=kubectl-argo-rollouts", "--type=json", "-p", &patch]);
    }
}

#[test]
fn a_daemon_set_that_crashes_is_reverted() {
    let at_once = "updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}";
    for (namespace, own, warnings) in [
        ("argo-daemon-set", "revisionHistoryLimit: 5", &[][..]),
        ("argo-all-at-once", at_once, &["no-old-pod-is-left"]),
    ] {
        let Some(play) = Play::new(namespace, &[(PATH, &workload("DaemonSet", own, RUNNING))]) else { return };
        play.fail_with(&[(PATH, &workload("DaemonSet", own, FAILED))]).assert("DaemonSet", warnings, &["code 3"]);
    }
}

#[test]
fn a_rollout_past_its_deadline_that_never_aborts_is_reverted() {
    let rollout =
        |image| workload("Rollout", "replicas: 2\n  progressDeadlineSeconds: 10\n  strategy: {canary: {}}", image);
    let Some(play) = Play::with_rollouts("argo-rollout", &[(PATH, &rollout(RUNNING))]) else { return };
    play.fail_with(&[(PATH, &rollout(FAILED))]).assert("Rollout", &[], &["stalled** at", "code 3"]);
}

#[test]
fn a_sync_that_failed_on_a_hook_is_reverted() {
    let files = |image| [deployment(image), job(HOOK, image)].join("---\n");
    let Some(play) = Play::new("argo-hook", &[(PATH, &files(RUNNING))]) else { return };
    let facts = ["`PreSync` hook `Job migrate` failed", "code 3", "does not undo"];
    play.fail_with(&[(PATH, &files(FAILED))]).assert("Application", &["migration"], &facts);
}

#[test]
fn a_sync_that_failed_on_an_invalid_manifest_is_reverted() {
    let files = |image, port| [deployment(image), service(port)].join("---\n");
    let Some(play) = Play::new("argo-invalid", &[(PATH, &files(RUNNING, 80))]) else { return };
    let facts = ["`Service cart` could not be applied", "80800"];
    play.fail_with(&[(PATH, &files(UNWANTED, 80800))]).assert("Application", &[], &facts);
}

#[test]
fn a_sync_that_retries_for_ever_ends_once_it_is_stopped_as_the_pull_request_says() {
    let files = |image| [deployment(image), job(HOOK, image)].join("---\n");
    let Some(play) = Play::new("argo-for-ever", &[(PATH, &files(RUNNING))]) else { return };
    play.set_policy(json!({"retry": {"limit": -1, "backoff": {"duration": "15s", "factor": 1}}}));
    play.ship(&[(PATH, &files(FAILED))]);
    let command = ["app", "terminate-op", "argocd/argo-for-ever"];
    play.revert().assert("Application", &["migration"], &[&format!("`argocd {}`", command.join(" "))]);
    play.argocd(&command);
    play.finish();
}

#[test]
fn a_rollback_in_argo_cd_is_brought_to_git() {
    let Some(play) = Play::new("argo-rollback", &[(PATH, &deployment(RUNNING))]) else { return };
    play.ship_well(&deployment(UNWANTED));
    play.set_policy(json!({"automated": null}));
    play.argocd(&["app", "rollback", "argo-rollback"]);
    play.revert().assert("Deployment", &[], &["rolled its app back in Argo CD", "Auto-sync is off"]);
    play.finish();
}

#[test]
fn an_undo_with_kubectl_is_brought_to_git() {
    let Some(play) = Play::new("argo-undo", &[(PATH, &deployment(RUNNING))]) else { return };
    play.ship_well(&deployment(UNWANTED));
    play.stage.kubectl(&["rollout", "undo", "deployment/cart"]);
    play.revert().assert("Deployment", &[], &["rolled back by hand", "`kubectl`", "the next sync"]);
    play.finish();
}

#[test]
fn an_undo_of_a_rollout_is_brought_to_git() {
    let rollout = |image| workload("Rollout", "replicas: 2\n  strategy: {canary: {}}", image);
    let Some(play) = Play::with_rollouts("argo-undo-rollout", &[(PATH, &rollout(RUNNING))]) else { return };
    play.ship_well(&rollout(UNWANTED));
    play.undo_rollout("rollout/cart", &rollout(RUNNING));
    play.revert().assert("Rollout", &[], &["rolled back by hand", "`kubectl-argo-rollouts`"]);
    play.finish();
}

#[test]
fn an_undo_behind_a_workload_ref_is_the_rollouts() {
    let holder = |image| workload("Deployment", "replicas: 0", image);
    let rollout = "apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: cart}
spec:
  replicas: 2
  workloadRef: {apiVersion: apps/v1, kind: Deployment, name: cart}
  strategy: {canary: {}}
";
    let files = [(PATH, &*holder(RUNNING)), ("prod/rollout.yaml", rollout)];
    let Some(play) = Play::with_rollouts("argo-undo-ref", &files) else { return };
    play.ship_well(&holder(UNWANTED));
    play.undo_rollout("deployment/cart", &holder(RUNNING));
    play.revert().assert("Rollout", &[], &["rolled back by hand", "`kubectl-argo-rollouts`"]);
    play.finish();
}

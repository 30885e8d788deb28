//! What makes a pass with no webhook at all.

use super::stage::Stage;
use crate::support::cluster::objects::promoted;
use crate::support::forge::Forge;
use crate::support::tools::until;

#[test]
fn an_abort_opens_a_pull_request_and_a_pass_closes_it_with_no_inbound_route() {
    let Some(mut stage) = Stage::new(Forge::gitea()) else { return };
    let mut replica = stage.set("TRUEUP_WEBHOOK_SECRET", "").serve();
    assert_eq!(replica.get("/healthz").0, 200);
    assert_eq!(replica.post(None, b"{}").unwrap().status, 404);

    stage.abort();
    stage.revert();
    replica.await_metric("workloads{action=\"revert\"}", |count| count == 1.0);
    assert!(replica.metric("disagreement_seconds") >= 600.0);
    assert!(replica.metric("last_complete_pass_timestamp_seconds") > 0.0);

    stage.kube.set_status(&stage.incident.rollout, promoted());
    until("its close", || (stage.repo.pulls()[0].state == "closed").then_some(()));
    replica.await_metric("disagreement_seconds", |seconds| seconds == 0.0);
    for series in ["rollbacks_total", "pull_requests_total{action=\"opened\"}", "leader"] {
        assert_eq!(replica.metric(series), 1.0, "{series}");
    }
    assert!(replica.stop().success());
    let revert = replica.events().into_iter().find(|event| event["action"] == "revert").unwrap();
    assert_eq!((&revert["name"], &revert["level"]), (&"cart".into(), &"INFO".into()));
    assert!(!replica.log().contains(&stage.forge.token));
}

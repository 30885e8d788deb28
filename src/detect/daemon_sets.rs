//! DaemonSets: an update has stalled when a pod of the new revision does not become ready, and holds the others up.

use super::plain::Workload;
use super::read::{self, number};
use super::revisions::{self, Revision};
use super::stalled::{self, REVISION_HASH, Rolling, Update};
use super::{Context, Finding, Need, Progress, warnings};
use crate::model::{Kind, Object, Objects};

pub struct DaemonSets;

fn count(set: &Object, field: &str) -> i64 {
    number(set, &format!("/status/{field}")).unwrap_or(0)
}

impl Workload for DaemonSets {
    const KIND: Kind = Kind::DAEMON_SET;
    const REVISIONS: Kind = Kind::CONTROLLER_REVISION;

    fn is_complete(&self, set: &Object) -> bool {
        count(set, "updatedNumberScheduled") >= count(set, "desiredNumberScheduled")
    }

    fn may_have_stalled(&self, set: &Object) -> bool {
        !self.is_complete(set)
    }

    fn revision(&self, set: &Object) -> String {
        set.annotation("deprecated.daemonset.template.generation").unwrap_or_default().into()
    }

    fn never_stalls(&self, set: &Object) -> Option<&'static str> {
        stalled::on_delete(set)
    }
}

impl Rolling for DaemonSets {
    fn revisions<'a>(&self, set: &'a Object, objects: &'a Objects) -> Vec<Revision<'a>> {
        revisions::of_controller(set, objects)
    }

    fn update_needs(&self, set: &Object, _: &Objects) -> Vec<Need> {
        [Kind::CONTROLLER_REVISION, Kind::POD].map(|kind| revisions::selected(kind, set)).into()
    }

    fn under_way<'a>(&self, set: &'a Object, context: &Context<'a>) -> Result<Update<'a>, Box<Finding>> {
        let live = || Box::new(Finding::Live(Progress::default()));
        if read::is_ahead(set, number(set, "/status/observedGeneration")) {
            return Err(live());
        }
        let revisions = self.revisions(set, context.objects);
        let (new, earlier) =
            revisions.split_first().ok_or_else(|| Finding::Unprovable(read::missing("its ControllerRevision")))?;
        let all: Vec<_> = revisions::owned(Kind::POD, set, context.objects).collect();
        let pods_of = |revision: &Revision| {
            Vec::from_iter(
                all.iter().copied().filter(|pod| pod.label(REVISION_HASH) == revision.holder.label(REVISION_HASH)),
            )
        };
        let serving = |old: &&Revision| {
            let pods = pods_of(old);
            [pods.iter().filter(|pod| stalled::is_ready(pod)).count(), pods.len()]
        };
        // With no pod of an earlier revision, it is only short of pods for new nodes.
        let old = earlier.iter().filter(|old| serving(old) > [0, 0]).max_by_key(serving).ok_or_else(live)?;
        let pods = pods_of(new);
        Ok(Update {
            subject: set,
            running: old.template.clone(),
            failed: new.template.clone(),
            overdue: stalled::overdue_without_deadline(set, new.holder, &pods, false, context),
            pods,
            maker: set,
            has_pods: false,
            detail: "",
            warning: (serving(&old)[0] == 0).then(|| warnings::no_old_pod_is_ready(set)),
            merging: Vec::new(),
        })
    }
}

//! One cluster during one pass: what was decided for each workload, and what the search made of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Again, Session, blocking};
use crate::cluster::{self, Cluster};
use crate::config::Config;
use crate::decide::{self, Assessment, Decision, Observation};
use crate::git::Repositories;
use crate::lifecycle::{Member, Standing};
use crate::model::text::code;
use crate::model::{ObjectRef, Refusal, RepoUrl, Rollback};
use crate::prove::Proof;
use crate::report::{Incident, Retry};
use crate::search::{self, Outcome, World};
use crate::{detect, trace};

pub struct Reading<'a> {
    pub cluster: &'a Cluster,
    pub seen: Arc<Observation>,
    pub workloads: BTreeMap<ObjectRef, Workload>,
    pub problems: Vec<String>,
    /// Without a name, this cluster's pull requests could not be told from another's, so it gets none.
    pub named: bool,
}

pub struct Workload {
    pub assessment: Assessment,
    pub incident: Option<Arc<Incident>>,
    /// Only for a revert.
    pub found: Option<Found>,
}

#[derive(Clone)]
pub enum Found {
    Proved(Arc<Proof>),
    /// git no longer holds the failed version.
    Skip(String),
    Refuse(Refusal),
}

impl Workload {
    pub fn proof(&self) -> Option<&Arc<Proof>> {
        if let Some(Found::Proved(proof)) = &self.found { Some(proof) } else { None }
    }
}

pub fn member(incident: &Incident) -> Member {
    let Rollback { workload, fingerprint, .. } = &incident.rollback;
    Member { cluster: incident.cluster.clone(), workload: workload.clone(), fingerprint: fingerprint.clone() }
}

impl<'a> Reading<'a> {
    pub fn new(cluster: &'a Cluster, seen: Observation, assessments: Vec<Assessment>) -> Self {
        let workload = |assessment: Assessment| {
            let retries = assessment.retries.iter().map(|one| Retry { at: one.at, evidence: one.evidence.clone() });
            let incident = assessment.rollback.clone().map(|rollback| {
                let (cluster, remarks) = (seen.identity.clone(), assessment.remarks.clone());
                Arc::new(Incident { cluster, rollback, retries: retries.collect(), remarks })
            });
            (assessment.workload.clone(), Workload { assessment, incident, found: None })
        };
        let workloads = assessments.into_iter().map(workload).collect();
        Self { cluster, seen: seen.into(), workloads, problems: Vec::new(), named: true }
    }

    /// Looks for each revert that it has not looked for yet, or that an earlier round could not publish.
    pub(super) async fn search(&mut self, session: &Session, git: &Arc<Repositories>, again: &Again) {
        let mut groups: BTreeMap<Option<&u64>, Vec<&mut Workload>> = BTreeMap::new();
        for workload in self.workloads.values_mut().filter(|one| one.assessment.decision == Decision::Revert) {
            let is_due = workload.found.is_none()
                || workload.proof().is_some_and(|proof| again.repositories.contains(&proof.revert().base.repo));
            if let (Some(incident), true) = (&workload.incident, is_due) {
                groups.entry(again.apart.get(&member(incident))).or_default().push(workload);
            }
        }
        for group in groups.into_values() {
            Self::search_together(session, git, &self.seen, self.cluster.config(), group).await;
        }
    }

    async fn search_together(
        session: &Session,
        git: &Arc<Repositories>,
        seen: &Arc<Observation>,
        config: &Config,
        group: Vec<&mut Workload>,
    ) {
        let (mut due, rollbacks): (Vec<_>, Vec<_>) = (group.into_iter())
            .filter_map(|workload| Some((&mut workload.found, workload.assessment.rollback.clone()?)))
            .unzip();
        match rollbacks.as_slice() {
            [only] => session.progress(&format!("proving a revert of {}", only.workload)),
            several => session.progress(&format!("proving reverts of {} workloads", several.len())),
        }
        let (seen, git, tools, config) = (seen.clone(), git.clone(), session.tools.clone(), config.clone());
        let search = move || {
            search::reverts(
                &World { cluster: &seen.objects, git: &*git, renderer: &*tools, config: &config },
                &rollbacks,
            )
        };
        for verdict in blocking(search).await {
            let found = match verdict.outcome {
                Outcome::Revert(proof) => Found::Proved(proof.into()),
                Outcome::Skip(reason) => Found::Skip(reason),
                Outcome::Refuse(refusal) => Found::Refuse(refusal),
            };
            verdict.rollbacks.into_iter().for_each(|index| *due[index] = Some(found.clone()));
        }
    }

    /// Those that may hold, or need, a pull request for this cluster.
    pub fn repositories(&self, session: &Session) -> BTreeSet<RepoUrl> {
        let mut repositories = trace::repositories(&self.seen.objects, self.cluster.config());
        repositories
            .extend(self.workloads.values().filter_map(Workload::proof).map(|proof| proof.revert().base.repo.clone()));
        repositories.retain(|repo| session.may_publish(repo).is_ok());
        repositories
    }

    pub fn update(&self, workload: &ObjectRef) -> String {
        self.seen.objects.get(workload).map(detect::update).unwrap_or_default()
    }

    pub fn standing(&self, member: &Member) -> Standing {
        let name = || {
            format!(
                "{} {}",
                member.workload.kind,
                code(format!("{}/{}", member.workload.namespace, member.workload.name))
            )
        };
        if !self.seen.covers(&member.workload) || self.seen.unread.contains_key(&member.workload) {
            return Standing::Unknown;
        }
        let Some(Workload { assessment, found, .. }) = self.workloads.get(&member.workload) else {
            return Standing::Known(format!("{} is no longer rolled back: it is healthy, or gone.", name()));
        };
        Standing::Known(match (&assessment.rollback, found) {
            (Some(rollback), _) if rollback.fingerprint != member.fingerprint => {
                format!("Another release of {} has been rolled back since.", name())
            }
            (None, _) if !assessment.undecided => {
                format!("{} is no longer rolled back: {}.", name(), assessment.reason)
            }
            (_, None) => return Standing::InFlight(self.update(&member.workload)),
            // What could not be read may be the very thing that the search missed.
            (_, Some(Found::Refuse(refusal))) if refusal.code.is_transient() || !self.seen.problems.is_empty() => {
                return Standing::Unknown;
            }
            (_, Some(Found::Refuse(refusal))) => {
                format!("The revert can no longer be proved. {refusal} {}", refusal.next_step)
            }
            (_, Some(Found::Skip(reason))) => reason.clone(),
            (_, Some(Found::Proved(_))) => {
                format!("The revert of {} now belongs in another repository or branch.", name())
            }
        })
    }

    /// Whether the workload is rolled back, or not, just as it was when the pass began.
    pub async fn still_holds(&self, workload: &ObjectRef) -> Result<bool, cluster::Error> {
        let now = Timestamp::now();
        match (self.workloads.get(workload).and_then(|one| one.assessment.rollback.as_ref()), self.cluster.live()) {
            (Some(rollback), _) => self.cluster.confirm(&self.seen, rollback, now).await,
            (None, Some(live)) => {
                let fresh = live.look(&self.seen.identity, workload).await?;
                Ok(decide::assess(&fresh, self.cluster.config(), now).iter().all(|one| one.rollback.is_none()))
            }
            (None, None) => Ok(true),
        }
    }
}

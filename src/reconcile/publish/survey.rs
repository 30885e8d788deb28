//! Reads what the forge holds, and no more of it than this pass's rollbacks call for.

use std::collections::{BTreeMap, BTreeSet};

use super::{Remote, Result};
use crate::lifecycle::{self, Head, Proposal, Pull, Standing, State, branch};
use crate::model::CommitId;

#[derive(Default)]
pub struct Survey {
    pub open: Vec<(Pull, Option<Head>)>,
    pub closed: Vec<Pull>,
    pub branches: BTreeMap<String, CommitId>,
    /// Branch names that have had a pull request, or hold somebody's work.
    spent: BTreeSet<String>,
}

impl Survey {
    pub async fn take(remote: &dyn Remote, proposals: &[Proposal]) -> Result<Self> {
        // Open ones are read first, so one that closes meanwhile is seen twice and never missed.
        let Some(open) = remote.open().await? else { return Ok(Self::default()) };
        let new: Vec<_> = proposals.iter().filter(|proposal| lifecycle::needs_history(proposal, &open)).collect();
        let closed = if new.is_empty() { Vec::new() } else { remote.closed().await? };
        let mut pulls: BTreeMap<_, _> = open.into_iter().chain(closed).map(|pull| (pull.number, pull)).collect();
        let branches = remote.branches().await?;
        let mut spent = BTreeSet::new();

        for proposal in &new {
            for name in proposal.members.first().into_iter().flat_map(branch::names) {
                if !pulls.values().any(|pull| pull.branch == name) {
                    let older = remote.pulls_from(&name, &proposal.base).await?;
                    pulls.extend(older.into_iter().map(|pull| (pull.number, pull)));
                }
                let used = pulls.values().any(|pull| pull.branch == name)
                    || (branches.contains_key(&name)
                        && remote.tip(&name).await?.is_some_and(|tip| tip.head == Head::Touched));
                if !used {
                    break;
                }
                spent.insert(name);
            }
        }

        let mut survey = Self { open: Vec::new(), closed: Vec::new(), branches, spent };
        for mut pull in pulls.into_values() {
            if pull.state == State::Open {
                let head = head(remote, &pull, &survey.branches).await?;
                survey.open.push((pull, head));
            } else {
                recall_withdrawal(remote, &mut pull, &new).await?;
                survey.closed.push(pull);
            }
        }
        Ok(survey)
    }

    pub fn branch_for(&self, proposal: &Proposal) -> String {
        let mut names = proposal.members.first().into_iter().flat_map(branch::names);
        names.find(|name| !self.spent.contains(name)).unwrap_or_default()
    }
}

async fn head(remote: &dyn Remote, pull: &Pull, branches: &BTreeMap<String, CommitId>) -> Result<Option<Head>> {
    let (Some(marker), Some(commit)) = (&pull.marker, branches.get(&pull.branch)) else { return Ok(None) };
    if marker.proposal.members.iter().any(|member| remote.standing(member) == Standing::Unknown) {
        return Ok(None);
    }
    if marker.commit.as_ref() == Some(commit) {
        return Ok(Some(Head::Own { commit: commit.clone(), content: marker.proposal.content.clone() }));
    }
    Ok(remote.tip(&pull.branch).await?.map(|tip| tip.head))
}

/// An instance that updates a description while another closes it erases the reason, but not the comment.
async fn recall_withdrawal(remote: &dyn Remote, pull: &mut Pull, proposals: &[&Proposal]) -> Result<()> {
    let looks_declined = matches!(pull.state, State::Closed(_))
        && (pull.marker.iter())
            .any(|marker| marker.withdrawn.is_none() && proposals.iter().any(|one| one.overlaps(&marker.proposal)));
    if looks_declined && remote.has_said(pull, lifecycle::Notice::CLOSED).await? {
        pull.marker.iter_mut().for_each(|marker| marker.withdrawn = Some(String::new()));
    }
    Ok(())
}

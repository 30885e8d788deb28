//! What to do about one repository's pull requests. There is no database: all of it is read back from the forge.

pub mod branch;
mod marker;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
pub use marker::*;

use crate::model::CommitId;

/// A pull request from one of trueup's branches in the repository itself.
#[derive(Debug, Clone, PartialEq)]
pub struct Pull {
    pub number: u64,
    pub url: String,
    pub state: State,
    pub branch: String,
    pub base: String,
    pub draft: bool,
    /// Its author can write to the repository. Any other pull request only uses up its branch's name.
    pub trusted: bool,
    /// Absent when it was removed, names another branch or is not trusted.
    pub marker: Option<Marker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    Closed(Timestamp),
    Merged(Timestamp),
}

/// The tip of a branch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Head {
    /// As trueup pushed it, with the digest of its edit.
    Own {
        commit: CommitId,
        content: String,
    },
    Touched,
}

/// What this pass knows of a member of an open pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// Outside this instance's scope, or something could not be read.
    Unknown,
    /// It has not settled, and is on this update.
    InFlight(String),
    /// Unless it is proposed here, it needs no revert here, for this reason.
    Known(String),
}

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub auto_merge: bool,
    /// New pull requests get labels or reviewers.
    pub decorate: bool,
}

pub struct Situation<'a> {
    pub proposals: &'a [Proposal],
    /// With the tip of each one's branch, where that is known.
    pub open: &'a [(Pull, Option<Head>)],
    /// May be empty unless [`needs_history`].
    pub closed: &'a [Pull],
    pub standing: &'a dyn Fn(&Member) -> Standing,
    pub policy: Policy,
}

/// A change to an open pull request.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// Bring it in line with a proposal. `replace` is the commit to push over, when the edit has changed.
    Refresh {
        proposal: usize,
        marker: Box<Marker>,
        replace: Option<CommitId>,
    },
    /// Turn auto-merge off while the failed release is tried again.
    Hold,
    /// Leave it to the person who changed it, and say so.
    HandOver,
    Close {
        reason: String,
    },
}

/// Where a proposal stands.
#[derive(Debug, Clone, PartialEq)]
pub enum Home<'a> {
    Open(&'a Pull),
    /// A person said no; asking again is noise.
    Declined(&'a Pull),
    /// It needs a pull request, with this marker once it has a branch.
    New(Box<Marker>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Plan<'a> {
    /// To be done in order and before anything is opened, so that a member leaves one pull request before it joins another.
    pub steps: Vec<(&'a Pull, &'a Marker, Step)>,
    /// One for each proposal.
    pub homes: Vec<Home<'a>>,
}

/// Whether closed pull requests bear on this proposal.
pub fn needs_history(proposal: &Proposal, open: &[Pull]) -> bool {
    let mut proposed = open.iter().filter_map(|pull| pull.marker.as_ref()).map(|marker| &marker.proposal);
    !proposed.any(|other| other.base == proposal.base && other.members == proposal.members)
}

/// The oldest open pull request for any of the proposal's rollbacks. A forge may accept simultaneous duplicates.
pub fn survivor<'a>(proposal: &Proposal, open: &'a [Pull]) -> Option<&'a Pull> {
    open.iter().filter(|pull| serves(pull, proposal)).min_by_key(|pull| pull.number)
}

pub fn duplicate_of(survivor: &Pull) -> String {
    format!("Pull request {} reverts the same release.", survivor.number)
}

fn serves(pull: &Pull, proposal: &Proposal) -> bool {
    match &pull.marker {
        Some(marker) => marker.proposal.base == proposal.base && marker.proposal.overlaps(proposal),
        None => pull.trusted && pull.base == proposal.base && branch::is_named_for(&pull.branch, proposal),
    }
}

pub fn plan<'a>(situation: &Situation<'a>) -> Plan<'a> {
    let proposals = situation.proposals;
    let mut open: Vec<_> = situation.open.iter().collect();
    open.sort_by_key(|(pull, _)| pull.number);
    let mut homes: Vec<Option<&Pull>> = vec![None; proposals.len()];
    let mut steps = Vec::new();

    // The older pull requests that stay open, with what they will propose.
    let mut staying: Vec<(&Pull, &Proposal)> = Vec::new();

    for (pull, head) in open {
        let served: Vec<_> = (0..proposals.len()).filter(|&index| serves(pull, &proposals[index])).collect();
        let mut homeless: Vec<_> = served.iter().copied().filter(|&index| homes[index].is_none()).collect();
        let mut proposed = pull.marker.as_ref().map(|marker| &marker.proposal);
        let standings: Vec<_> = proposed.iter().flat_map(|one| &one.members).map(situation.standing).collect();

        if let (Some(marker), Some(head), false) = (&pull.marker, head, standings.contains(&Standing::Unknown)) {
            // Another base makes it another change than the one that was proved.
            let head = if pull.base == marker.proposal.base { head } else { &Head::Touched };
            let older = staying.iter().find(|(_, other)| other.overlaps(&marker.proposal)).map(|(pull, _)| *pull);
            let step = match (homeless.first(), head, older.or_else(|| served.iter().find_map(|&index| homes[index]))) {
                (Some(&index), Head::Own { commit, content }, _) => {
                    homeless.truncate(1);
                    proposed = Some(&proposals[index]);
                    refresh(situation, pull, marker, index, commit, content)
                }
                // Someone reopened it to carry their own work.
                (_, Head::Touched, _) if marker.withdrawn.is_some() => None,
                (_, _, Some(survivor)) => Some(Step::Close { reason: duplicate_of(survivor) }),
                (Some(_), Head::Touched, None) => (!marker.touched).then_some(Step::HandOver),
                (None, _, None) => unwanted(marker, standings),
            };
            let closes = matches!(step, Some(Step::Close { .. }));
            steps.extend(step.map(|step| (pull, marker, step)));
            if closes {
                continue;
            }
        }
        staying.extend(proposed.map(|proposal| (pull, proposal)));
        homeless.into_iter().for_each(|index| homes[index] = Some(pull));
    }

    steps.sort_by_key(|(_, old, step)| match step {
        Step::Close { .. } => 0,
        Step::Refresh { marker, .. }
            if !marker.proposal.members.iter().all(|one| old.proposal.members.contains(one)) =>
        {
            2
        }
        Step::Refresh { .. } | Step::Hold | Step::HandOver => 1,
    });
    let homes = homes.into_iter().zip(proposals);
    Plan {
        steps,
        homes: homes.map(|(home, proposal)| home.map_or_else(|| new(situation, proposal), Home::Open)).collect(),
    }
}

fn refresh(
    situation: &Situation,
    pull: &Pull,
    old: &Marker,
    index: usize,
    commit: &CommitId,
    content: &str,
) -> Option<Step> {
    let proposal = &situation.proposals[index];
    let earlier = old.earlier.clone().or_else(|| earlier(situation.closed, proposal));
    let auto_merge = !pull.draft && may_merge(situation.policy, proposal, earlier.as_ref());
    let marker = Marker {
        proposal: proposal.clone(),
        branch: pull.branch.clone(),
        commit: Some(commit.clone()),
        earlier,
        auto_merge,
        pending: old.pending || (auto_merge && !old.auto_merge),
        touched: false,
        withdrawn: None,
        last_proof: old.last_proof.clone(),
    };
    let replace = (content != proposal.content).then(|| commit.clone());
    let due = replace.is_some() || marker.pending || marker != *old;
    due.then(|| Step::Refresh { proposal: index, marker: marker.into(), replace })
}

fn unwanted(marker: &Marker, standings: Vec<Standing>) -> Option<Step> {
    let failed = &marker.proposal.updates;
    if standings.iter().any(|standing| matches!(standing, Standing::InFlight(update) if failed.contains(update))) {
        return marker.auto_merge.then_some(Step::Hold);
    }
    standings.into_iter().find_map(|standing| match standing {
        Standing::Known(reason) => Some(Step::Close { reason }),
        // It may run for hours, and a merge meanwhile would undo part of it.
        Standing::InFlight(_) => {
            Some(Step::Close { reason: "Another release has begun since this one failed.".into() })
        }
        Standing::Unknown => None,
    })
}

fn new<'a>(situation: &Situation<'a>, proposal: &Proposal) -> Home<'a> {
    if let Some((pull, _)) = declined(situation.closed, &proposal.members) {
        return Home::Declined(pull);
    }
    let earlier = earlier(situation.closed, proposal);
    let auto_merge = may_merge(situation.policy, proposal, earlier.as_ref());
    let pending = auto_merge || situation.policy.decorate;
    Home::New(Marker { proposal: proposal.clone(), earlier, auto_merge, pending, ..Marker::default() }.into())
}

/// The members that must be proved apart from the rest of their proposal, by the pull request that binds them.
///
/// One that was declined, or that trueup may not change, says nothing about a rollback that needs another edit:
/// a no for staging is no answer for production.
pub fn apart(situation: &Situation) -> BTreeMap<Member, u64> {
    let binding = |member: &Member| {
        let open = situation.open.iter().filter_map(|(pull, head)| Some((pull, pull.marker.as_ref()?, head)));
        match open
            .filter(|(_, marker, _)| marker.proposal.members.contains(member))
            .min_by_key(|(pull, ..)| pull.number)
        {
            Some((pull, marker, Some(Head::Own { .. }))) if pull.base == marker.proposal.base => None,
            Some((pull, marker, _)) => Some((pull, marker)),
            None => declined(situation.closed, std::slice::from_ref(member)),
        }
    };
    let mut apart = BTreeMap::new();
    for proposal in situation.proposals {
        for member in &proposal.members {
            let Some((pull, Marker { proposal: bound, .. })) = binding(member) else { continue };
            if bound.content != proposal.content && !proposal.members.iter().all(|one| bound.members.contains(one)) {
                apart.insert(member.clone(), pull.number);
            }
        }
    }
    apart
}

/// The last answer that a person gave for any of these, if it was no.
fn declined<'a>(closed: &'a [Pull], members: &[Member]) -> Option<(&'a Pull, &'a Marker)> {
    let answers = history(closed, members).filter_map(|(pull, marker)| match pull.state {
        State::Closed(at) if marker.withdrawn.is_none() => Some((at, pull, marker)),
        State::Merged(at) => Some((at, pull, marker)),
        State::Closed(_) | State::Open => None,
    });
    let (_, pull, marker) = answers.max_by_key(|(at, pull, _)| (*at, pull.number))?;
    matches!(pull.state, State::Closed(_)).then_some((pull, marker))
}

fn history<'a>(closed: &'a [Pull], members: &[Member]) -> impl Iterator<Item = (&'a Pull, &'a Marker)> {
    let marked = closed.iter().filter_map(|pull| Some((pull, pull.marker.as_ref()?)));
    marked.filter(|(_, marker)| members.iter().any(|member| marker.proposal.members.contains(member)))
}

fn earlier(closed: &[Pull], proposal: &Proposal) -> Option<Earlier> {
    let merged = history(closed, &proposal.members).filter(|(pull, _)| matches!(pull.state, State::Merged(_)));
    let (pull, marker) = merged.max_by_key(|(pull, _)| pull.number)?;
    Some(Earlier { number: pull.number, shipped: marker.proposal.shipped.clone() })
}

/// Merging a second time would start a tug of war with whatever brought the version back.
fn may_merge(policy: Policy, proposal: &Proposal, earlier: Option<&Earlier>) -> bool {
    policy.auto_merge && proposal.warnings.is_empty() && earlier.is_none()
}

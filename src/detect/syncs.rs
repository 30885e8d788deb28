//! What Argo CD's and Flux's failed syncs have in common: the cluster names two revisions, and no pod template.

use jiff::Timestamp;

use super::{Context, Finding, Incident, stalled};
use crate::model::text::code;
use crate::model::{Cause, Change, CommitId, Ending, Object, Trigger};
use crate::triage;

pub struct Failure<'a> {
    /// One for each source.
    pub good: Vec<&'a str>,
    pub failed: Vec<&'a str>,
    /// A clause such as "its health checks failed".
    pub what: String,
    /// The controller's words, scrubbed.
    pub message: String,
    pub at: Timestamp,
}

pub fn examine(app: &Object, failure: Failure, context: &Context) -> Finding {
    let Failure { good, failed, what, message, at } = failure;
    let summary = if message.is_empty() { what } else { format!("{what}: {}", code(&message)) };
    if triage::is_trouble_of_the_cluster(&message) {
        return Finding::Unsettled(format!("its sync failed through no fault of the release: {summary}"));
    }
    let change = match change(&good, &failed) {
        Ok(change) => change,
        Err(finding) => return *finding,
    };
    stalled::in_grace(at, &summary, context).unwrap_or_else(|| {
        let cause = Cause { trigger: Trigger::Sync, summary, detail: message, analysis: None };
        let mut incident = Incident::new(app, app, change, cause, at, context.cluster);
        incident.rollback.ending = Ending::Stalled;
        Finding::Failed(Box::new(incident))
    })
}

pub fn change(good: &[&str], failed: &[&str]) -> Result<Change, Box<Finding>> {
    let is_commit =
        |revision: &str| matches!(revision.len(), 40 | 64) && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut moved = good.iter().zip(failed).filter(|(good, failed)| good != failed).peekable();
    let why = if good.len() != failed.len() {
        "its list of sources changed too"
    } else if moved.peek().is_none() {
        "both are the same revision"
    } else if !moved.all(|(good, failed)| is_commit(good) && is_commit(failed)) {
        "they differ in the version of a chart or an artifact"
    } else {
        let [good, failed] = [good, failed].map(|ids| ids.iter().map(|id| CommitId((*id).into())).collect());
        return Ok(Change::Revisions { good, failed });
    };
    Err(Finding::NoRollback(format!("no range of commits tells its failed sync from the one that worked: {why}"))
        .into())
}

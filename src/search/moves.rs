//! Finds where a file's content stood at the last good commit, when it has been renamed or split off since.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::change::File;
use crate::yaml;

/// A file that the release changed, as the last good commit had it and as HEAD does.
pub struct Former {
    pub then: Arc<File>,
    pub now: Arc<File>,
}

/// The one that gave up an object which `file` declares, or else a deleted one that shares most of its lines.
pub fn origin<'a>(file: &File, formers: &'a [Former]) -> Option<&'a Former> {
    let (ours, our_lines) = (objects(file), lines(file));
    let shared = |former: &&Former| lines(&former.then).intersection(&our_lines).count();
    let gave = |former: &&Former| match ours.is_empty() {
        true => former.now.bytes.is_none() && shared(former) * 2 > our_lines.len(),
        false => !(&objects(&former.then) - &objects(&former.now)).is_disjoint(&ours),
    };
    formers.iter().filter(gave).max_by_key(shared)
}

fn objects(file: &File) -> BTreeSet<(String, String)> {
    let roots = yaml::parse(file.text.as_deref().unwrap_or_default()).unwrap_or_default();
    let name = |root: &yaml::Node| Some((root.text(&["kind"])?.into(), root.text(&["metadata", "name"])?.into()));
    roots.iter().filter_map(name).collect()
}

fn lines(file: &File) -> HashSet<&str> {
    file.text.as_deref().unwrap_or_default().lines().map(str::trim).collect()
}

//! The comment that marks an override as trueup's, and the edit that lifts it once the shared line has moved on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::{Change, File, overlay};
use super::values::editable;
use crate::apps::{App, Scene};
use crate::model::{ObjectRef, Overlay, Refusal};
use crate::release::Expected;
use crate::yaml;

/// Repositories store this, so it never changes. The workload follows it, and a full stop ends that.
const MARK: &str = "# trueup pin for ";

/// Puts a comment above each run of lines that the `added` changes make, and gives the paths of their files.
pub fn mark(edit: &mut Overlay, all: &[Change], added: &[Change], expected: &Expected) -> Vec<String> {
    let subjects: BTreeSet<_> = expected.releases().iter().map(|release| name(release.subject())).collect();
    let comment = format!("{MARK}{}. It holds back a release that failed.", Vec::from_iter(subjects).join(", "));
    let others = overlay(all.iter().filter(|change| !added.contains(change))).unwrap_or_default();
    let mut paths = Vec::new();
    for file in added.iter().map(|change| &change.file) {
        let Some(Some(after)) = edit.get(&file.place).filter(|_| !paths.contains(&file.place.path)) else { continue };
        paths.push(file.place.path.clone());
        let before = others.get(&file.place).unwrap_or(&file.bytes).clone().unwrap_or_default();
        let (Ok(before), Ok(text)) = (yaml::decode(&before), yaml::decode(after)) else { continue };
        let [before, mut lines] = [&before, &text].map(|text| text.split_inclusive('\n').map(str::to_owned).collect::<Vec<_>>());
        let runs = yaml::differences(&Vec::from_iter(before.iter().map(String::as_str)), &Vec::from_iter(lines.iter().map(String::as_str)));
        for start in runs.into_iter().rev().filter(|(_, new)| !new.is_empty()).map(|(_, new)| new.start) {
            let indent = &lines[start][..lines[start].len() - lines[start].trim_start_matches(' ').len()];
            lines.insert(start, format!("{indent}{comment}{}", yaml::newline(&text)));
        }
        // JSON has no comments.
        if !file.place.path.ends_with(".json") {
            edit.insert(file.place.clone(), Some(yaml::encode_like(after, &lines.concat()).into()));
        }
    }
    paths
}

/// A name from a cluster stays on its line.
fn name(workload: &ObjectRef) -> String {
    workload.to_string().replace(|c: char| c.is_control(), " ")
}

/// Each pin of a workload in the files of its app, with the offset of its comment.
pub fn of(head: &Scene, app: &App, workload: &ObjectRef) -> Result<Vec<(Arc<File>, usize)>, Refusal> {
    let mut found = Vec::new();
    for file in editable(head, &head.render(app)?.all_inputs())? {
        let text = file.text.as_deref().unwrap_or_default();
        let pins = text.match_indices(MARK).map(|(at, _)| at).filter(|at| names(&text[*at..]).any(|it| it == name(workload)));
        found.extend(pins.map(|at| (file.clone(), at)));
    }
    Ok(found)
}

/// The workloads in the comment that `text` starts with.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let line = text.lines().next().and_then(|line| line.trim_start().strip_prefix(MARK));
    line.and_then(|rest| rest.split(". ").next()).into_iter().flat_map(|names| names.split(", "))
}

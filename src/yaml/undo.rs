//! Taking a release back key by key: from HEAD towards the last good text, where HEAD still holds the bad one.

use std::collections::{HashMap, HashSet};

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::edit::{insert, lifted, remove, written};
use super::hunks::{Undo, undo_lines};
use super::splice::{Splice, column, laid_out, line_start, newline, next_line};
use super::tree::{Body, Entry, Node, Style, parse};

/// Each text ends in a line break. None unless all three are YAML.
pub fn undo_keys(head: &str, bad: &str, good: &str) -> Option<Vec<Undo>> {
    let [now, failed, running] = [parse(head).ok()?, parse(bad).ok()?, parse(good).ok()?];
    if !now.iter().all(|root| root.is_map() || root.is_list()) {
        return None;
    }
    let name = |root: &Node| format!("{:?}", [root.text(&["kind"]), root.text(&["metadata", "name"])]);
    let names = |roots: &[Node]| roots.iter().map(name).collect::<Vec<_>>();
    let (in_bad, in_good) = (align(&names(&now), &names(&failed)), align(&names(&now), &names(&running)));
    let texts = Texts { head, bad, good };
    let mut undos = Vec::new();
    for (index, root) in now.iter().enumerate() {
        let Some(failed) = in_bad[index].map(|at| &failed[at]) else { continue };
        match in_good[index].map(|at| &running[at]) {
            Some(running) if !running.entries().is_empty() && running.is_map() == root.is_map() => {
                undos.extend(texts.children(root, failed, Some(running)));
            }
            _ if now.len() == 1 => {
                // Without these an object is broken rather than gone.
                let is_frame = |entry: &&Entry| ["apiVersion", "kind", "metadata"].contains(&&*entry.key);
                let frame: Vec<_> = root.entries().iter().filter(is_frame).map(Entry::span).collect();
                let is_content = |undo: &Undo| {
                    root.text(&["kind"]).is_none() || frame.iter().all(|span| !undo.splice.range.contains(&span.start))
                };
                undos.extend(texts.children(root, failed, None).into_iter().filter(is_content));
            }
            _ => {}
        }
    }
    Some(undos)
}

struct Texts<'a> {
    head: &'a str,
    bad: &'a str,
    good: &'a str,
}

impl Texts<'_> {
    /// Without `good`, the release added all that `bad` holds.
    fn children(&self, head: &Node, bad: &Node, good: Option<&Node>) -> Vec<Undo> {
        if good.is_none() && [head, bad].iter().all(|node| matches!(node.body, Body::Scalar(_, Style::Block))) {
            return self.block(head, bad, None);
        }
        let (in_bad, in_good) = (pairs(head, Some(bad)), pairs(head, good));
        let mut undos = Vec::new();
        let mut kept_before = false;
        for (index, entry) in head.entries().iter().enumerate() {
            let failed = in_bad[index].map(|at| &bad.entries()[at].value);
            match (failed, good.zip(in_good[index])) {
                (Some(failed), Some((good, at))) => undos.extend(self.changed(head, entry, failed, good, at)),
                (Some(failed), None) if entry.value.value() == failed.value() => {
                    let parts = self.children(&entry.value, failed, None);
                    undos.push(Undo { splice: remove(self.head, head, index, kept_before), parts });
                    continue;
                }
                (Some(failed), None) => undos.extend(self.children(&entry.value, failed, None)),
                (None, _) => {}
            }
            kept_before = true;
        }
        let Some(good) = good else { return undos };

        let in_head: HashMap<_, _> = in_good.iter().enumerate().filter_map(|(ours, at)| Some(((*at)?, ours))).collect();
        let still_in_bad: HashSet<_> = pairs(bad, Some(good)).into_iter().flatten().collect();
        let mut after = None;
        for index in 0..good.entries().len() {
            after = in_head.get(&index).copied().or(after);
            if !in_head.contains_key(&index) && !still_in_bad.contains(&index) {
                undos.push(insert(self.head, head, after, &self.old_entry(head, good, index, true)).into());
            }
        }
        undos
    }

    fn changed(&self, parent: &Node, entry: &Entry, bad: &Node, good_parent: &Node, index: usize) -> Vec<Undo> {
        let (head, good) = (&entry.value, &good_parent.entries()[index].value);
        let alike = (head.is_map() && good.is_map()) || (head.is_list() && good.is_list());
        if alike && !head.entries().is_empty() && !good.entries().is_empty() {
            return self.children(head, bad, Some(good));
        }
        if head.value() == good.value() {
            return Vec::new();
        }
        if [head, bad, good].iter().all(|node| matches!(node.body, Body::Scalar(_, Style::Block))) {
            return self.block(head, bad, Some(good));
        }
        let parts = self.children(head, bad, None);
        if head.value() != bad.value() {
            return parts;
        }
        let inline = |node: &Node, text: &str| {
            let own_lines = matches!(node.body, Body::Scalar(_, Style::Block)) || !node.entries().is_empty();
            !node.span.is_empty() && !text[node.span.clone()].contains('\n') && (node.is_flow() || !own_lines)
        };
        let fits = good_parent.is_flow() || !parent.is_flow();
        let splice = if fits && inline(head, self.head) && inline(good, self.good) {
            Splice::new(head.span.clone(), &self.good[good.span.clone()])
        } else {
            let lines = self.old_entry(parent, good_parent, index, false);
            Splice::new(entry.span(), laid_out(lines, column(self.head, entry.start), newline(self.head)))
        };
        vec![Undo { splice, parts }]
    }

    /// A block of text in a string: a patch, inline values or a file. It goes by keys too if it has them.
    fn block(&self, head: &Node, bad: &Node, good: Option<&Node>) -> Vec<Undo> {
        let (start, width) = (line_start(self.head, head.span.start), column(self.head, head.span.start));
        let moved = |text, node: &Node| {
            format!("{}{}\n", " ".repeat(width), laid_out(lifted(text, node.span.clone()), width, "\n"))
        };
        let now = &self.head[start..next_line(self.head, head.span.end)];
        let (bad, good) = (moved(self.bad, bad), good.map(|good| moved(self.good, good)));
        let by_keys = undo_keys(now, &bad, good.as_deref().unwrap_or_default()).filter(|undos| !undos.is_empty());
        let mut undos = by_keys.or_else(|| Some(undo_lines(now, &bad, &good?))).unwrap_or_default();
        shift(&mut undos, start);
        undos
    }

    /// Entry `index` of `good` as it was written, if `parent`'s style allows that.
    fn old_entry(&self, parent: &Node, good: &Node, index: usize, with_comment: bool) -> Vec<String> {
        let entry = &good.entries()[index];
        let mut span = entry.span();
        if parent.is_flow() != good.is_flow() {
            return written(parent, &entry.key, &entry.value.value());
        }
        if with_comment && !good.is_flow() {
            span.end = next_line(self.good, span.end);
        }
        lifted(self.good, span)
    }
}

fn shift(undos: &mut [Undo], by: usize) {
    for undo in undos {
        undo.splice.range = undo.splice.range.start + by..undo.splice.range.end + by;
        shift(&mut undo.parts, by);
    }
}

/// For each entry of `ours`, the entry of `theirs` that it is a version of.
fn pairs(ours: &Node, theirs: Option<&Node>) -> Vec<Option<usize>> {
    let identities = |node: &Node| node.entries().iter().map(|entry| identity(&entry.value)).collect::<Vec<_>>();
    match theirs {
        Some(theirs) if ours.is_list() && theirs.is_list() => align(&identities(ours), &identities(theirs)),
        Some(theirs) if ours.is_map() && theirs.is_map() => {
            let places: HashMap<_, _> = theirs.entries().iter().enumerate().map(|(at, e)| (&e.key, at)).collect();
            ours.entries().iter().map(|entry| places.get(&entry.key).copied()).collect()
        }
        _ => vec![None; ours.entries().len()],
    }
}

fn identity(item: &Node) -> String {
    let named = ["name", "path", "key", "id"].iter().find_map(|key| Some(format!("{key} {}", item.text(&[key])?)));
    named.unwrap_or_else(|| item.value().to_string())
}

/// Pairs equal names in order, and what lies between them by position.
fn align(ours: &[String], theirs: &[String]) -> Vec<Option<usize>> {
    let mut paired = vec![None; ours.len()];
    for operation in capture_diff_slices(Algorithm::Myers, ours, theirs) {
        if matches!(operation.tag(), DiffTag::Equal | DiffTag::Replace) {
            operation.old_range().zip(operation.new_range()).for_each(|(left, right)| paired[left] = Some(right));
        }
    }
    paired
}

//! Puts what a proof saw into the terms of its reviewer.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::goal::Part;
use super::scene::Scene;
use super::target::Target;
use crate::manifest::{Path, is_known_field};
use crate::model::text::{code, list};
use crate::model::{Bytes, Edit, FileChange, Findings, HIDDEN, Json, ObjectRef, Refusal, Restored, Secrets, Warning};
use crate::yaml;

/// The fields that the edit restores, and why merging it would start a rollout all the same.
pub fn target(target: &Target, edited: &Scene, findings: &mut Findings) -> Result<(), Refusal> {
    for ((aspect, state), now) in target.aspects().zip(target.goal.observe(edited)?) {
        let fields: BTreeSet<_> = state.held.iter().map(|path| path.image().unwrap_or_else(|| path.clone())).collect();
        for path in fields.iter().filter(|_| aspect.part != Part::ChartFiles) {
            let field = path.to_string();
            // An item's name only repeats its path.
            if path.item().is_some_and(|name| field.ends_with(&format!("[{name}].name"))) && has_sibling(&fields, path)
            {
                continue;
            }
            let shown = |text: Option<String>| text.map(|text| if is_sensitive(&field) { HIDDEN.into() } else { text });
            let (running, failed) = (shown(aspect.running.text(path)), shown(aspect.failed.text(path)));
            findings.restored.push(Restored { object: aspect.object.clone(), field, running, failed });
        }

        let render = target.goal.render(aspect, edited)?;
        let object = render.find(&edited.world, &aspect.object)?.filter(|_| aspect.part == Part::Template);
        let counts = |path: &&Path| match (object, now.get(path)) {
            (None, _) => true,
            // Flux fills this in from a Secret.
            (_, Some(value)) if value.as_str().is_some_and(|text| text.contains("${")) => {
                render.plan.opaque().is_empty()
            }
            (Some(object), Some(_)) => is_known_field(object.at(object.template_pointer()), path),
            // `kubectl rollout restart` and the like annotate the live template.
            (Some(_), None) => !path.starts_with(&["metadata"]),
        };
        let later = &(&now.differences(&aspect.running) - &aspect.ignored) - &(&state.noise | &state.unseen);
        let later: Vec<_> = later.iter().filter(counts).collect();
        let reason = match (later.is_empty(), state.noise.is_empty()) {
            (false, _) => format!("git also holds later changes to {}, which stay", list(later)),
            (true, false) => format!("{} differs in every render", list(&state.noise)),
            (true, true) => continue,
        };
        let text = format!("Merging starts a new rollout of {}: {reason}.", code(&aspect.object));
        findings.warnings.push(Warning { code: "starts-a-rollout", text });
    }
    Ok(())
}

fn has_sibling(fields: &BTreeSet<Path>, path: &Path) -> bool {
    fields.iter().any(|other| other != path && other.0.starts_with(&path.0[..path.0.len() - 1]))
}

/// Notes an object of a failed app that changes with the workload.
pub fn side_effect(object: ObjectRef, restarts_pods: bool, findings: &mut Findings) {
    if restarts_pods {
        let text = format!("{} did not fail, but reads the same line, so its pods go back too.", code(&object));
        findings.warnings.push(Warning { code: "other-workloads", text });
    }
    findings.also_changed.push(object);
}

/// Notes what changes in the workload itself besides its pods and labels.
pub fn own_side_effects(workload: &ObjectRef, mut changed: BTreeSet<Path>, findings: &mut Findings) {
    changed.retain(Path::is_beside_the_pods);
    let text = format!("The same lines also set {} of {}.", list(&changed), code(workload));
    if changed.iter().any(|path| path.starts_with(&["spec", "replicas"])) {
        findings.warnings.push(Warning { code: "replica-count", text });
    } else if !changed.is_empty() {
        findings.notes.push(text);
    }
}

/// The changed lines of a file, narrowed to the changed word where a line was replaced.
pub fn edits(file: &FileChange, secrets: &Secrets) -> Vec<Edit> {
    let text = |side: &Option<Bytes>| {
        yaml::decode(side.as_deref().unwrap_or_default()).map_or_else(|_| "(binary)".into(), String::from)
    };
    let (before, after) = (text(&file.before), text(&file.after));
    let (before, after): (Vec<_>, Vec<_>) = (before.lines().collect(), after.lines().collect());
    let edit = |line: usize, (from, to): (&str, &str), context: &str| {
        let is_secret = is_sensitive(context) || secrets.hide(context) != context;
        let shown = |text: &str| if is_secret && !text.is_empty() { HIDDEN.into() } else { text.to_owned() };
        Edit { path: file.path.clone(), line: line + 1, from: shown(from), to: shown(to) }
    };
    let mut edits = Vec::new();
    for (old, new) in yaml::differences(&before, &after) {
        if old.len() == new.len() {
            edits.extend(old.zip(new).map(|(i, j)| edit(i, changed_word(before[i], after[j]), before[i])));
        } else {
            let (from, to) = (before[old.clone()].join("\n"), after[new].join("\n"));
            edits.push(edit(old.start, (&from, &to), &format!("{from}{to}")));
        }
    }
    edits
}

fn changed_word<'a>(before: &'a str, after: &'a str) -> (&'a str, &'a str) {
    let words = |line: &'a str| -> Vec<&'a str> { line.split_inclusive(is_boundary).collect() };
    let same = words(before).into_iter().zip(words(after)).take_while(|(a, b)| a == b);
    let start: usize = same.map(|(word, _)| word.len()).sum();
    let (before, after) = (&before[start..], &after[start..]);
    let same = before.char_indices().rev().zip(after.chars().rev()).take_while(|((_, a), b)| a == b);
    let tail = same.filter(|((_, c), _)| is_boundary(*c)).last().map_or(0, |((at, _), _)| before.len() - at);
    let bare = |text: &'a str| text[..text.len() - tail].trim_matches(['"', '\'']);
    (bare(before), bare(after))
}

fn is_boundary(character: char) -> bool {
    character.is_whitespace() || "\"',=[]{}".contains(character)
}

/// People do commit passwords as plain settings. They stay out of what trueup writes.
fn is_sensitive(text: &str) -> bool {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)passw(or)?d|(api|private|secret|access)[-_]?key\b|(secret|token)(["']?\s*[:=\]]|$)"#).ok()
    });
    let hints = ["passw", "key", "secret", "token"];
    hints.iter().any(|hint| text.to_lowercase().contains(hint)) && NAME.as_ref().is_none_or(|name| name.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(before: &str, after: &str) -> (usize, String, String) {
        let (before, after) = (Some(before.as_bytes().into()), Some(after.as_bytes().into()));
        let Edit { line, from, to, .. } =
            edits(&FileChange { path: "f".into(), before, after }, &Secrets::default()).remove(0);
        (line, from, to)
    }

    #[test]
    fn an_edit_shows_the_whole_changed_word() {
        assert_eq!(edit("a: 1\ntag: '1.5.0' # x\n", "a: 1\ntag: '1.4.0' # x\n"), (2, "1.5.0".into(), "1.4.0".into()));
        assert_eq!(edit("tag: a1b2\n", "tag: \"1234\"\n"), (1, "a1b2".into(), "1234".into()));
        assert_eq!(edit("a: 1\nb: 2\n", "a: 1\n"), (2, "b: 2".into(), String::new()));
    }

    #[test]
    fn a_password_is_not_repeated() {
        assert_eq!(edit("DB_PASSWORD=new\n", "DB_PASSWORD=old\n"), (1, HIDDEN.into(), HIDDEN.into()));
    }
}

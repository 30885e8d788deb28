//! The changed lines of an edit, as a reviewer sees them.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Bytes, Edit, FileChange, HIDDEN, Secrets};
use crate::yaml;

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
pub fn is_sensitive(text: &str) -> bool {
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

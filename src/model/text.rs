//! How foreign text enters trueup's own sentences.

use std::fmt::Display;

const LONGEST: usize = 400;

/// Quotes text from a cluster, a repository or a tool, on one line and between backticks that it cannot close.
pub fn code(text: impl Display) -> String {
    let text = text.to_string();
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ").replace('`', "'");
    match line.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("`{}…`", &line[..end]),
        None if line.is_empty() => "`\"\"`".into(),
        None => format!("`{line}`"),
    }
}

/// Quotes the first few items and counts the rest.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let items: Vec<_> = items.into_iter().map(code).collect();
    match items.as_slice() {
        [] => "nothing".into(),
        [only] => only.clone(),
        all if all.len() > SHOWN => format!("{} and {} more", all[..SHOWN].join(", "), all.len() - SHOWN),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_leave_its_quotes() {
        assert_eq!(code("a` @team\n\n# b\u{1b}[0m"), "`a' @team # b [0m`");
    }

    #[test]
    fn long_lists_are_counted() {
        assert_eq!(list(["a", "b", "c"]), "`a`, `b` and `c`");
        assert_eq!(list(1..=7), "`1`, `2`, `3`, `4`, `5` and 2 more");
    }
}

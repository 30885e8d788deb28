//! Reads YAML as Kubernetes does, and edits it byte for byte.

mod edit;
mod emit;
mod encoding;
mod hunks;
mod load;
mod scalar;
mod splice;
#[cfg(test)]
mod tests;
mod tree;
mod undo;

pub use edit::{Step, get, keys, remove, replace_string, set};
pub use emit::to_string;
pub use encoding::{decode, encode_like};
pub use hunks::{Undo, differences, undo_lines};
pub use load::documents;
pub use scalar::{looks_typed, resolve};
pub use splice::{Splice, apply, line_start, newline, next_line};
pub use tree::{Body, Entry, Node, Style, parse};
pub use undo::undo_keys;

/// Deeper than any manifest or CRD, and far from overflowing a stack.
const MOST_DEPTH: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    pub line: usize,
    pub problem: Problem,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Syntax(String),
    #[error("the text is neither UTF-8 nor UTF-16; save it as UTF-8")]
    Encoding,
    #[error("it nests deeper than the limit of {MOST_DEPTH} levels")]
    TooDeep,
    #[error("its aliases expand past the limit of {} MiB", load::MOST_ALIASED >> 20)]
    TooManyAliases,
}

impl From<yaml_rust2::ScanError> for Error {
    fn from(error: yaml_rust2::ScanError) -> Self {
        let too_deep = error.info().contains("recursion limit");
        let problem = if too_deep { Problem::TooDeep } else { Problem::Syntax(error.info().into()) };
        Self { line: error.marker().line(), problem }
    }
}

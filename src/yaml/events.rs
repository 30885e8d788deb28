//! The parser's events, within limits on what it reads ahead and on what its caller builds from them.

use std::cell::Cell;
use std::rc::Rc;
use std::str::Chars;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::Marker;

use super::limits::{LIST_WEIGHT, MAP_WEIGHT, MOST_MARKS, SCALAR_WEIGHT};
use super::{Error, Problem};

pub struct Events<'a> {
    parser: Parser<Metered<'a>>,
    /// Punctuation read since the last event. Every token holds some or is followed by some.
    marks: Rc<Cell<usize>>,
    weight: usize,
    most_weight: usize,
    line: usize,
}

/// Ends early when the parser has read too far ahead.
struct Metered<'a>(Chars<'a>, Rc<Cell<usize>>);

impl Iterator for Metered<'_> {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        let character = self.0.next().filter(|_| self.1.get() <= MOST_MARKS)?;
        self.1.set(self.1.get() + usize::from(character.is_ascii_punctuation()));
        Some(character)
    }
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str, most_weight: usize) -> Self {
        let marks = Rc::new(Cell::new(0));
        Self { parser: Parser::new(Metered(text.chars(), marks.clone())), marks, weight: 0, most_weight, line: 1 }
    }

    pub fn next(&mut self) -> Result<(Event, Marker), Error> {
        let next = self.parser.next_token();
        if self.marks.take() > MOST_MARKS {
            return Err(self.error(Problem::TooLongValue));
        }
        let (event, mark) = next?;
        self.line = mark.line();
        self.weight += match &event {
            Event::Scalar(text, ..) => SCALAR_WEIGHT + text.len(),
            Event::SequenceStart(..) => LIST_WEIGHT,
            Event::MappingStart(..) => MAP_WEIGHT,
            Event::Alias(_) => SCALAR_WEIGHT,
            _ => 0,
        };
        if self.weight > self.most_weight { Err(self.error(Problem::TooManyValues)) } else { Ok((event, mark)) }
    }

    /// Of the values so far, without what their aliases stand for.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// At the last event's line.
    pub fn error(&self, problem: Problem) -> Error {
        Error { line: self.line, problem }
    }
}

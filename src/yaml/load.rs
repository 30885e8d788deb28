//! From YAML to JSON values, as kubectl and Helm read it.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::{Error, MOST_DEPTH, Problem, decode, scalar};

/// Bytes of memory that anchors and aliases may copy in one file.
pub const MOST_ALIASED: usize = 64 << 20;

/// Every document that is not empty. Merge keys are applied, and the last of two equal keys wins.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    let text = decode(bytes)?;
    let mut loader = Loader { parser: Parser::new_from_str(&text), anchors: HashMap::new(), aliased: 0, line: 1 };
    let mut documents = match loader.stream() {
        Err(error @ Error { problem: Problem::Syntax(_), .. }) => lenient(&text).ok_or(error)?,
        result => result?,
    };
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// go-yaml accepts some indentation that the specification forbids. So does serde_yaml, also a port of libyaml.
fn lenient(text: &str) -> Option<Vec<Value>> {
    // Its limit on aliases counts them without weighing them.
    let aliases = text.split([' ', '\n', '[', ',']).filter(|word| word.starts_with('*') && word.len() > 1).count();
    if aliases > 0 && text.contains('&') && (aliases > 16 || text.len() > 1 << 18) {
        return None;
    }
    let read = |document| {
        let mut value = serde_yaml::Value::deserialize(document).ok()?;
        value.apply_merge().ok()?;
        serde_json::to_value(value).ok()
    };
    serde_yaml::Deserializer::from_str(text).map(read).collect()
}

struct Loader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    aliased: usize,
    line: usize,
}

impl Loader<'_> {
    fn stream(&mut self) -> Result<Vec<Value>, Error> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(documents),
                Event::StreamStart | Event::DocumentStart | Event::DocumentEnd | Event::Nothing => {}
                event => documents.push(self.node(event, 0)?),
            }
        }
    }

    fn next(&mut self) -> Result<Event, Error> {
        let (event, mark) = self.parser.next_token()?;
        self.line = mark.line();
        Ok(event)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Value, Error> {
        if depth > MOST_DEPTH {
            return Err(self.error(Problem::TooDeep));
        }
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => (typed(text, style, tag.as_ref()), anchor),
            Event::SequenceStart(anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned();
                let value = value.ok_or_else(|| self.error(Problem::Syntax("an anchor contains itself".into())))?;
                self.charge(&value, depth)?;
                (value, 0)
            }
            _ => return Err(self.error(Problem::Syntax("a value is missing".into()))),
        };
        if anchor != 0 {
            self.charge(&value, depth)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        let mut map = Map::new();
        loop {
            let (key, merges) = match self.next()? {
                Event::MappingEnd => return Ok(map.into()),
                Event::Scalar(key, style, 0, _) => {
                    let merges = key == "<<" && style == TScalarStyle::Plain;
                    (key, merges)
                }
                event => match self.node(event, depth + 1)? {
                    Value::String(key) => (key, false),
                    other => (other.to_string(), false),
                },
            };
            let event = self.next()?;
            match self.node(event, depth + 1)? {
                Value::Array(sources) if merges => sources.into_iter().for_each(|source| merge(&mut map, source)),
                source if merges => merge(&mut map, source),
                value => _ = map.insert(key, value),
            }
        }
    }

    /// Counts a copy against the limits.
    fn charge(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.aliased += match value {
            Value::String(text) => size_of::<Value>() + text.len(),
            // A map allocates room for eleven entries at once.
            Value::Object(map) => 640 + map.keys().map(String::len).sum::<usize>(),
            _ => size_of::<Value>(),
        };
        if self.aliased > MOST_ALIASED {
            return Err(self.error(Problem::TooManyAliases));
        }
        if depth > MOST_DEPTH {
            return Err(self.error(Problem::TooDeep));
        }
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.charge(item, depth + 1)),
            Value::Object(map) => map.values().try_for_each(|value| self.charge(value, depth + 1)),
            _ => Ok(()),
        }
    }

    fn error(&self, problem: Problem) -> Error {
        Error { line: self.line, problem }
    }
}

fn typed(text: String, style: TScalarStyle, tag: Option<&Tag>) -> Value {
    match tag.map(|tag| tag.suffix.as_str()) {
        Some("int" | "float" | "bool" | "null") => scalar::resolve(&text),
        None if style == TScalarStyle::Plain => scalar::resolve(&text),
        _ => text.into(),
    }
}

fn merge(map: &mut Map<String, Value>, source: Value) {
    if let Value::Object(source) = source {
        for (key, value) in source {
            map.entry(key).or_insert(value);
        }
    }
}

//! The parts that an edit is made of.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::model::{Bytes, Checkout, Git, Object, Overlay, Place, Refusal};
use crate::yaml::{self, Splice, Step, Undo};

/// A file at the head of a branch.
#[derive(Debug)]
pub struct File {
    pub at: Checkout,
    pub place: Place,
    pub bytes: Option<Bytes>,
    /// Ends in a line break. Absent if the file is, or is not text.
    pub text: Option<String>,
}

impl File {
    pub fn read(git: &dyn Git, at: &Checkout, path: &str) -> Result<Arc<Self>, Refusal> {
        let bytes = git.read(at, path)?;
        let text = bytes.as_deref().and_then(|bytes| yaml::decode(bytes).ok()).map(|text| match text.chars().last() {
            None | Some('\n') => text.into_owned(),
            Some(_) => format!("{text}{}", yaml::newline(&text)),
        });
        Ok(Arc::new(Self { at: at.clone(), place: at.place(path), bytes, text }))
    }

    /// SOPS signs the whole file, so not even its clear values can be edited.
    pub fn is_encrypted(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.contains("ENC[AES256_GCM,") && text.contains("sops"))
    }

    /// Which of the file's documents declares `object`.
    pub fn document_of(&self, object: &Object) -> Option<usize> {
        let roots = yaml::parse(self.text.as_ref().filter(|text| text.contains(object.name()))?).ok()?;
        roots.iter().position(|root| {
            root.text(&["kind"]) == Some(object.kind())
                && root.text(&["metadata", "name"]) == Some(object.name())
                && root.text(&["metadata", "namespace"]).is_none_or(|namespace| namespace == object.namespace())
        })
    }

    fn encode(&self, text: &str) -> Bytes {
        let original = self.bytes.as_deref().unwrap_or_default();
        let open_ended = yaml::decode(original).is_ok_and(|text| !text.is_empty() && !text.ends_with('\n'));
        let closed = text.strip_suffix(yaml::newline(text)).filter(|_| open_ended);
        yaml::encode_like(original, closed.unwrap_or(text)).into()
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub file: Arc<File>,
    pub operation: Operation,
    /// Smaller changes, for when this one takes back too much.
    pub parts: Vec<Change>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    /// On the text at HEAD.
    Splice(Splice),
    Set {
        document: usize,
        path: Vec<Step>,
        value: Value,
    },
    /// Adds an item to a list, unless the list has it.
    Append {
        document: usize,
        path: Vec<Step>,
        value: Value,
    },
    /// Brings a file back, or deletes it.
    Whole(Option<Bytes>),
}

impl Change {
    pub fn new(file: &Arc<File>, operation: Operation) -> Self {
        Self { file: file.clone(), operation, parts: Vec::new() }
    }

    pub fn undo(file: &Arc<File>, undo: Undo) -> Self {
        let parts = undo.parts.into_iter().map(|part| Self::undo(file, part)).collect();
        Self { file: file.clone(), operation: Operation::Splice(undo.splice), parts }
    }

    pub fn splice(&self) -> Option<&Splice> {
        match &self.operation {
            Operation::Splice(splice) => Some(splice),
            _ => None,
        }
    }

    /// Whether both change the same bytes.
    pub fn meets(&self, other: &Change) -> bool {
        let overlap = self.splice().zip(other.splice()).is_some_and(|(ours, theirs)| ours.overlaps(theirs));
        self.file.place == other.file.place && (overlap || self.operation == other.operation)
    }
}

impl PartialEq for Change {
    fn eq(&self, other: &Self) -> bool {
        self.file.place == other.file.place && self.operation == other.operation
    }
}

/// The edited files. None if the changes contradict each other or would break a file's YAML.
pub fn overlay<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Option<Overlay> {
    let mut by_file: BTreeMap<&Place, Vec<&Change>> = BTreeMap::new();
    for change in changes {
        let known = by_file.entry(&change.file.place).or_default();
        if !known.contains(&change) {
            known.push(change);
        }
    }
    let mut overlay = Overlay::new();
    for (place, changes) in by_file {
        let content = edited(&changes)?;
        if content != changes[0].file.bytes {
            overlay.insert(place.clone(), content);
        }
    }
    Some(overlay)
}

fn edited(changes: &[&Change]) -> Option<Option<Bytes>> {
    let file = &changes[0].file;
    if let [Change { operation: Operation::Whole(content), .. }] = changes {
        return Some(content.clone());
    }
    let original = file.text.as_ref()?;
    let mut text = yaml::apply(original, changes.iter().filter_map(|change| change.splice()))?;
    for change in changes {
        text = match &change.operation {
            Operation::Splice(_) => continue,
            Operation::Whole(_) => return None,
            Operation::Set { document, path, value } => yaml::set(&text, *document, path, value)?,
            Operation::Append { document, path, value } => {
                let root = yaml::parse(&text).ok()?.get(*document).map(yaml::Node::value);
                let list = root.and_then(|root| yaml::get(root, path)).unwrap_or_default();
                let items = list.as_array().map_or(&[][..], Vec::as_slice);
                if items.contains(value) {
                    continue;
                }
                yaml::set(&text, *document, &[&path[..], &[Step::Index(items.len())]].concat(), value)?
            }
        };
    }
    let is_template = original.contains("{{");
    let is_yaml = [".yaml", ".yml", ".json"].iter().any(|ending| file.place.path.ends_with(ending));
    let broken = is_yaml && !is_template && yaml::parse(&text).is_err() && yaml::parse(original).is_ok();
    (!broken).then(|| Some(file.encode(&text)))
}

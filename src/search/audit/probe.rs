//! A made-up version of an image, and the lines that make git render it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Line;
use crate::manifest::Fields;
use crate::model::text::code;
use crate::model::{Code, Image, Json, ObjectRef, Refusal};
use crate::prove::{Aspect, Part, Scene, Target};
use crate::search::change::{Change, File, Operation};
use crate::search::solve::Solver;
use crate::search::values;

/// The probes to try in turn, at least one. Git may set only one of a tag and a digest.
pub fn versions(reference: &str) -> Vec<String> {
    let image = Image::parse(reference);
    let (tag, digest) = (image.tag.map(next), image.digest.map(next));
    let with = |tag, digest| Image { tag, digest, ..image }.to_string();
    match (tag.as_deref(), digest.as_deref()) {
        (None, None) => vec![with(Some("probe"), None)],
        (tag @ Some(_), digest @ Some(_)) => vec![with(tag, digest), with(image.tag, digest)],
        (tag, digest) => vec![with(tag, digest)],
    }
}

/// It keeps its shape, since a chart may compare a tag as a version, cut it short or check it against a schema.
fn next(version: &str) -> String {
    // A leading version outranks the numbers of a suffix such as `-alpine3.20`, which a template may append.
    let core = version.split(['-', '_']).next().filter(|core| core.contains('.')).unwrap_or(version);
    match core.rfind(|c: char| c.is_ascii_digit()) {
        Some(at) => format!("{}{}{}", &version[..at], if &version[at..=at] == "7" { 8 } else { 7 }, &version[at + 1..]),
        None => format!("{version}x"),
    }
}

/// One container's image going from `running` to `failed`. The rest of the template is left free, because the same
/// line often sets a label, a checksum or a second container.
pub fn aspect(object: &ObjectRef, template: &Value, container: &str, failed: &str, running: &str) -> Aspect {
    let with = |image: &str| {
        let mut template = template.clone();
        for list in ["/spec/initContainers", "/spec/containers"] {
            let items = template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
            items.filter(|item| item.text("/name") == Some(container)).for_each(|item| item["image"] = image.into());
        }
        Fields::of_template(&template)
    };
    let mut aspect = Aspect::new(object.clone(), Part::Template, with(running), with(failed));
    let paths = aspect.failed.iter().map(|(path, _)| path);
    aspect.ignored = paths.filter(|path| path.image().is_none() || path.item() != Some(container)).cloned().collect();
    aspect
}

/// The fewest changes that render the probe. A chart's templates come last, as only the history edits those.
pub fn find(head: &Scene, target: &Target) -> Result<Option<Vec<Change>>, Refusal> {
    let solver = Solver::new(head, target, None);
    let mut found = solver.solve(&values::changes(head, target)?);
    if found.is_none() {
        let (pairs, mut changes) = (values::pairs(target), Vec::new());
        for file in values::editable(head, &target.goal)? {
            if values::in_chart_templates(head, &file)? {
                let splices = values::splices(&file, &pairs, &BTreeSet::new());
                changes.extend(splices.into_iter().map(|splice| Change::new(&file, Operation::Splice(splice))));
            }
        }
        found = solver.solve(&changes);
    }
    match solver.trouble() {
        Some(trouble) => Err(trouble),
        None if found.is_none() && solver.is_exhausted() => Err(Refusal::new(
            Code::LimitExceeded,
            format!(
                "{} renders found no line for {}",
                head.world.config.revert.max_renders,
                code(&target.goal.subject)
            ),
            "Raise `revert.max_renders`.",
        )),
        None => Ok(found),
    }
}

pub fn lines(changes: &[Change]) -> Vec<Line> {
    let lines = changes.iter().filter_map(|change| Some(line(&change.file, change.splice()?.range.start)));
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

pub fn line(file: &File, offset: usize) -> Line {
    let before = file.text.as_deref().and_then(|text| text.get(..offset)).unwrap_or_default();
    Line {
        repository: file.at.repo.clone(),
        branch: file.at.branch.clone(),
        path: file.place.path.clone(),
        line: before.matches('\n').count() + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_differs_and_keeps_its_shape() {
        for (image, probes) in [
            ("r:80/cart:1.5.0", &["r:80/cart:1.5.7"][..]),
            ("cart:v1.7-alpine3.20", &["cart:v1.8-alpine3.20"]),
            ("cart:main-4f2c", &["cart:main-4f7c"]),
            ("cart:stable", &["cart:stablex"]),
            ("r:80/cart", &["r:80/cart:probe"]),
            ("cart:1@sha256:a1b", &["cart:7@sha256:a7b", "cart:1@sha256:a7b"]),
        ] {
            assert_eq!(versions(image), probes);
        }
    }
}

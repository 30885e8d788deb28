//! Follows what failed through the commits that came after it, where they gave it another place in the template.

use std::collections::BTreeSet;

use super::goal::{Aspect, Part};
use crate::manifest::{Fields, Path};
use crate::model::Image;

/// Restates each aspect's two sides in the terms of HEAD, which renders them as `observed`. Where the items of a
/// list get new names, they get them there too.
pub fn follow(aspects: &mut [Aspect], observed: &mut [Fields]) {
    let digests = |aspects: &[Aspect]| -> BTreeSet<String> {
        let images = aspects.iter().flat_map(|aspect| aspect.failed.images());
        images.filter_map(|(_, image)| Image::parse(&image).digest.map(str::to_owned)).collect()
    };
    let known = digests(aspects);
    for (aspect, head) in aspects.iter_mut().zip(&mut *observed).filter(|(aspect, _)| aspect.part == Part::Template) {
        follow_template(aspect, head);
    }
    // The values that brought a digest in go with it.
    let added = &digests(aspects) - &known;
    for (aspect, head) in aspects.iter_mut().zip(observed).filter(|(aspect, _)| aspect.part == Part::Values) {
        let holds_one = |text: &str| added.iter().any(|digest| text.ends_with(digest.trim_start_matches("sha256:")));
        for (path, value) in head.iter().filter(|(_, value)| value.as_str().is_some_and(holds_one)) {
            aspect.failed.set(path, value);
        }
    }
}

fn follow_template(aspect: &mut Aspect, head: &mut Fields) {
    let changed = aspect.delta().into_iter().filter_map(|path| path.image());
    for image in changed.collect::<BTreeSet<_>>() {
        if aspect.ignored.iter().all(|path| path.image().as_ref() != Some(&image)) {
            follow_image(aspect, head, &image);
        }
    }
    for list in aspect.failed.lists().chain(aspect.running.lists()).collect::<BTreeSet<_>>() {
        if has_shifted(aspect, head, &list) {
            aspect.running.name_by_content(&list);
            aspect.failed.name_by_content(&list);
            head.name_by_content(&list);
            aspect.by_content.insert(list);
        }
    }
}

fn follow_image(aspect: &mut Aspect, head: &Fields, image: &Path) {
    let Some((running, failed)) = aspect.running.text(image).zip(aspect.failed.text(image)) else { return };
    let is_failed = |text: &str| {
        let pinned = Image::parse(text);
        let is_running = pinned.digest.is_some() && pinned.digest == Image::parse(&running).digest;
        text == failed || (Image { digest: None, ..pinned }.to_string() == failed && !is_running)
    };
    for (place, text) in head.images().filter(|(_, text)| is_failed(text)) {
        // A digest outranks the tag, so one that was added to the failed tag must go with it.
        if place == *image {
            aspect.failed.set_image(&place, &text);
        } else if aspect.failed.text(&place).is_none() && aspect.running.text(&place).is_none() {
            // A container that was renamed or added since would ship the failed image all the same.
            aspect.running.set_image(&place, &running);
            aspect.failed.set_image(&place, &text);
            aspect.copies.insert(place);
        }
    }
}

/// Whether a list has items that only their position names, and HEAD holds the failed ones in other positions.
fn has_shifted(aspect: &Aspect, head: &Fields, list: &Path) -> bool {
    let [running, failed, now] = [&aspect.running, &aspect.failed, head].map(|fields| fields.contents(list));
    let is_by_position = [&aspect.running, &aspect.failed, head].iter().any(|fields| fields.has_numbered_items(list));
    let is_intact = failed.iter().all(|item| now.contains(item));
    let is_in_place = now == failed || (running.len() == failed.len() && now.starts_with(&failed));
    is_by_position && running != failed && is_intact && !is_in_place
}

//! Tells the replica counts among a HelmRelease's values from those that can have broken its pods.

use std::collections::BTreeSet;

use serde_json::json;

use crate::manifest::{Path, Segment};
use crate::prove::{Aspect, Render, Scene};

/// The changed values whose only effect is how many pods there are.
pub fn counts(live: &Scene, attempt: &Render, values: &Aspect) -> BTreeSet<Path> {
    values.delta().into_iter().filter(|path| only_scales(live, attempt, values, path) == Some(true)).collect()
}

fn only_scales(live: &Scene, attempt: &Render, values: &Aspect, path: &Path) -> Option<bool> {
    // The name saves renders. Only the render decides.
    if !is_about_replicas(path) {
        return None;
    }
    let running = values.running.get(path).cloned().unwrap_or_default();
    let patch = path.0.iter().try_rfold(running, |inner, segment| match segment {
        Segment::Key(key) => Some(json!({key: inner})),
        _ => None,
    })?;
    let mut release = attempt.app.clone();
    json_patch::merge(release.value_mut(), &json!({"spec": {"values": patch}}));
    let without = live.render_as_given(&release, None).ok()?;
    let mut fields = Vec::new();
    for object in attempt.changes(&live.world, &without).ok()? {
        fields.extend(attempt.differences(&live.world, &without, &object).ok()?);
    }
    let is_count = |field: &Path| field.starts_with(&["spec"]) && field.0.len() == 2 && is_about_replicas(field);
    Some(!fields.is_empty() && fields.iter().all(is_count))
}

fn is_about_replicas(path: &Path) -> bool {
    path.to_string().to_lowercase().contains("replica")
}

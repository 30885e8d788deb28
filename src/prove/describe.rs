//! Puts what a proof saw into the terms of its reviewer.

use std::collections::BTreeSet;

use super::goal::Part;
use super::scene::Scene;
use super::target::Target;
use crate::manifest::{Path, is_known_field};
use crate::model::text::{code, list};
use crate::model::{Findings, Json, ObjectRef, Refusal, Restored, Warning};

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
            let (running, failed) = (aspect.running.text(path), aspect.failed.text(path));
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

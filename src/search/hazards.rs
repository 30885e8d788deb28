//! What else the failed release did, which a revert of its pods does not undo.

use super::draft::Draft;
use super::history::{History, is_template};
use crate::model::text::{code, list};
use crate::model::{Findings, Json, Kind, Object, Refusal, Warning, file_name, images, relative};
use crate::prove::{Part, Scene, release};
use crate::trace;

pub fn note(head: &Scene, edited: &Scene, draft: &Draft, findings: &mut Findings) -> Result<(), Refusal> {
    let Draft { target, history, unknown_values, .. } = draft;
    let (world, app) = (&head.world, &target.goal.app);
    let (now, after) = (head.render(app)?, edited.render(app)?);
    let mut warn = |code, text| findings.warnings.push(Warning { code, text });

    let failed_images: Vec<_> = super::images(target).into_iter().filter_map(|change| change.failed).collect();
    let runs_failed_image = |job: &&Object| {
        job.kind() == "Job"
            && images(job.at("/spec/template")).any(|(_, image)| failed_images.iter().any(|failed| failed == image))
    };
    let mut jobs: Vec<_> = now.objects(world)?.iter().filter(runs_failed_image).map(Object::reference).collect();

    if let Some(History { shipped, good: Some((good, _)) }) = history {
        let scene = head.at(good.clone());
        let (then, shipped_scene) = (scene.render(app)?, head.at(shipped.0.clone()));
        let changed = then.changes(world, &*shipped_scene.render(app)?).unwrap_or_default();
        jobs.extend(
            changed.iter().filter(|object| object.kind == "Job" && !jobs.contains(object)).cloned().collect::<Vec<_>>(),
        );
        let lasting = ["CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];
        let stateful: Vec<_> = changed.iter().filter(|object| lasting.contains(&&*object.kind)).collect();
        if !stateful.is_empty() {
            warn(
                "stored-state",
                format!("The same release changed {}. Check that the running version works with that.", list(stateful)),
            );
        }
        let templates = target.goal.aspects.iter().filter(|aspect| aspect.part == Part::Template);
        let is_read = |name: &str| templates.clone().any(|aspect| aspect.running.reads_config(name));
        let left =
            then.changes(world, &after)?.into_iter().filter(|it| changed.contains(it) && !target.needs.restores(it));
        let left: Vec<_> = left.filter(|o| ["ConfigMap", "Secret"].contains(&&*o.kind) && is_read(&o.name)).collect();
        if !left.is_empty() {
            warn(
                "config-stays",
                format!(
                    "The same release changed {}, which the pods read and this revert leaves as it is.",
                    list(left)
                ),
            );
        }
        let files = world.git.changed(&shipped.0, shipped.1.parent.as_ref().unwrap_or(&shipped.1.id))?;
        let scripts: Vec<_> =
            files.iter().filter(|path| path.ends_with(".sql") || path.contains("migrations/")).collect();
        if !scripts.is_empty() {
            warn(
                "migration",
                format!("The same commit changed {}. A revert does not undo a migration.", list(scripts)),
            );
        }
    }
    let unconfirmed: Vec<_> = target.needs.unconfirmed().collect();
    if !unconfirmed.is_empty() {
        let text = "comes back by name, but no commit shows what it held. The running pods read it: check its content.";
        warn("config-unconfirmed", format!("{} {text}", list(unconfirmed)));
    }
    let templates: Vec<_> = edited.overlay.keys().map(|file| &file.path).filter(|path| is_template(path)).collect();
    if !templates.is_empty() && !target.goal.aspects.iter().any(|aspect| aspect.part == Part::ChartFiles) {
        let text = "as far as this app needs. Check that the chart still makes sense with other values.";
        warn("chart-template", format!("The revert edits the chart's {} {text}", list(templates)));
    }
    if !jobs.is_empty() {
        warn(
            "migration",
            format!("The release also ran {}. If that migrated data, a revert does not undo it.", list(jobs)),
        );
    }

    if let Some(running) = unknown_values
        && *running != trace::flux::config_digest(&release::values(edited, &after)?)
    {
        let text = "No commit has the values that Helm is running, so this restores what the pods show. \
                    Compare the rest with `helm get values`; merging starts an upgrade.";
        warn("values-unconfirmed", text.into());
    }
    for values in target.goal.aspects.iter().filter(|aspect| aspect.part == Part::Values && !aspect.ignored.is_empty())
    {
        let text =
            format!("Merging starts a Helm upgrade, because the release's change to {} stays.", list(&values.ignored));
        warn("starts-a-rollout", text);
    }
    if app.is(Kind::HELM_RELEASE) {
        let follows_commits = [&now.app].into_iter().chain(&now.lookups).any(|object| {
            object.is(Kind::ARTIFACT_GENERATOR)
                || ["/spec/chart/spec", "/spec"].iter().any(|spec| object.at(spec)["reconcileStrategy"] == "Revision")
        });
        let chart = release::git_chart(&now)
            .filter(|chart| edited.overlay.keys().any(|file| relative(&file.path, &chart.path).is_some()));
        let same_version = release::chart_version(head, &now)? == release::chart_version(edited, &after)?;
        let values_file = || {
            edited.overlay.keys().find(|file| now.inputs.files.contains(file) && file_name(&file.path) != "Chart.yaml")
        };
        if let Some(path) = chart.map(|chart| chart.path).or_else(|| values_file().map(|file| file.path.clone()))
            && !follows_commits
            && same_version
        {
            let fix = "Raise `version` in the chart's `Chart.yaml` too, or set `reconcileStrategy: Revision`.";
            warn(
                "chart-not-redeployed",
                format!("Flux deploys a change to {} only with a new chart version. {fix}", code(path)),
            );
        }
        let declared = release::chart_version(head, &now)?;
        if !same_version && semver::Version::parse(declared.trim_start_matches('v')).is_err() {
            warn(
                "pins-the-version",
                format!(
                    "This pins the chart in place of the range {}. Restore the range once a fixed chart is out.",
                    code(declared)
                ),
            );
        }
    }
    Ok(())
}

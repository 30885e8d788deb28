//! Asks of each image, before anything has failed, where a revert of it would go.
//!
//! The image is posed as a failed release whose running version is a probe. The search and the proof are those of a
//! real revert, without the history, which knows nothing of a probe.

mod fence;
mod pins;
mod probe;

use rayon::prelude::*;
use serde::Serialize;

use super::change::{Change, overlay};
use super::draft::Draft;
use super::{diagnose, goal, settle};
use crate::detect::Subject;
use crate::manifest::Fields;
use crate::model::text::{code, list};
use crate::model::{Checkout, Code, Image, Kind, Object, ObjectRef, Refusal, RepoUrl, Warning, images};
use crate::prove::readers::Surveys;
use crate::prove::{Aspect, Goal, Part, Scene, Target, World};
use fence::{Fence, Source};

/// Whether trueup may propose an edit to a repository.
pub type Permission<'a> = &'a (dyn Fn(&RepoUrl) -> Result<(), Refusal> + Sync);

/// One image of one object that declares pods.
#[derive(Debug, Clone)]
pub struct Audited {
    pub object: ObjectRef,
    pub containers: Vec<String>,
    pub image: String,
    /// What sets it. A refusal has them too, if they were found before it.
    pub lines: Vec<Line>,
    pub outcome: Result<Way, Refusal>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Line {
    pub repository: RepoUrl,
    pub branch: Option<String>,
    pub path: String,
    pub line: usize,
}

/// How a revert would reach the image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    /// It changes the lines.
    Edit,
    /// Others read the lines too, so it sets the version in a file of this environment.
    Override,
    /// The lines name the version of a chart or a repository that holds the image.
    Pin,
}

/// One answer for each subject, in order. `done` is told of each. Blocks while the tools run.
pub fn audit(
    world: &World,
    subjects: &[Subject],
    may_edit: Permission,
    done: &(dyn Fn(&ObjectRef) + Sync),
) -> Vec<Result<Vec<Audited>, Refusal>> {
    let surveys = Surveys::default();
    let one = |subject: &Subject| {
        let fence = Fence::new(*world);
        let head = Scene::head(fence.world());
        let found = Auditor::new(&head, &fence, &surveys, subject).and_then(|auditor| auditor.images(may_edit));
        done(&subject.workload);
        found
    };
    subjects.par_iter().map(one).collect()
}

struct Auditor<'a> {
    head: &'a Scene<'a>,
    fence: &'a Fence<'a>,
    surveys: &'a Surveys,
    /// Without aspects.
    goal: Goal,
    /// The objects that declare the pods.
    live: Vec<Object>,
    /// The charts, files and repositories that the app is rendered from.
    sources: Vec<Source>,
}

impl<'a> Auditor<'a> {
    fn new(head: &'a Scene<'a>, fence: &'a Fence<'a>, surveys: &'a Surveys, of: &Subject) -> Result<Self, Refusal> {
        let mut live = of.declared.clone()?;
        let release = head.world.cluster.get(&of.workload).filter(|workload| workload.is(Kind::HELM_RELEASE));
        let (app, subject) = match (release, live.first()) {
            (Some(release), _) => (release.clone(), release.reference()),
            (None, Some(subject)) => (goal::app_of(head, subject)?, subject.reference()),
            (None, None) => return Err(no_pods(&of.workload)),
        };
        let render = head.render(&app)?;
        let rendered = render.objects(&head.world)?;
        // The release is not installed yet, or a snapshot left its workloads out.
        if live.is_empty() {
            let stays =
                |object: &&Object| object.pod_template().is_some() && object.annotation("helm.sh/hook").is_none();
            live.extend(rendered.iter().filter(stays).cloned());
        }
        let goal = Goal { app, subject, aspects: Vec::new() };
        Ok(Self { head, fence, surveys, goal, live, sources: fence.sources() })
    }

    fn images(&self, may_edit: Permission) -> Result<Vec<Audited>, Refusal> {
        let render = self.head.render(&self.goal.app)?;
        let mut all: Vec<Audited> = Vec::new();
        for live in &self.live {
            let object = live.reference();
            // Git's template comes first: a container that only the cluster adds is no part of a release.
            let declared = render.find(&self.head.world, &object)?.unwrap_or(live);
            let template = declared.pod_template().ok_or_else(|| no_pods(&object))?;
            for (container, image) in images(template) {
                if let Some(known) = all.iter_mut().find(|known| known.object == object && known.image == image) {
                    known.containers.push(container.into());
                    continue;
                }
                let mut audited = Audited {
                    object: object.clone(),
                    containers: vec![container.into()],
                    image: image.into(),
                    lines: Vec::new(),
                    outcome: Ok(Way::Edit),
                    warnings: Vec::new(),
                };
                audited.outcome = self.follow(live, container, &mut audited).map_err(without_probe).and_then(|way| {
                    audited.lines.iter().try_for_each(|line| may_edit(&line.repository))?;
                    Ok(way)
                });
                all.push(audited);
            }
        }
        Ok(all)
    }

    /// Fills in the lines and the warnings as it finds them.
    fn follow(&self, live: &Object, container: &str, audited: &mut Audited) -> Result<Way, Refusal> {
        let head = self.head;
        let image = audited.image.clone();
        let render = head.render(&self.goal.app)?;
        let declared = render.find(&head.world, &audited.object)?.and_then(Object::pod_template);
        let running = live.pod_template().and_then(|template| images(template).find(|(name, _)| *name == container));
        let running = running.map_or(&*image, |(_, running)| running);
        let pose = |template, failed: &str, running: &str| Goal {
            aspects: vec![probe::aspect(&audited.object, template, container, failed, running)],
            ..self.goal.clone()
        };
        let template = declared.or(live.pod_template()).ok_or_else(|| no_pods(&audited.object))?;
        if declared.is_none() || running != image {
            let goal = pose(template, running, &probe::versions(running)[0]);
            match diagnose::not_held(head, &goal) {
                // Helm may run an older chart of a range, which no commit shows.
                Err(refusal) if refusal.code == Code::NotInGit && self.is_release() && declared.is_some() => {}
                Err(refusal) => return Err(refusal),
                Ok(_) => {}
            }
            let text = format!("The cluster has {}, and git declares {}.", code(running), code(&image));
            audited.warnings.push(Warning { code: "out-of-sync", text });
        }
        if let Image { tag: None | Some("latest"), digest: None, .. } = Image::parse(&image) {
            let text = format!("{} names no fixed version. A new push to it leaves no commit to revert.", code(&image));
            audited.warnings.push(Warning { code: "floating-tag", text });
        }

        let mut first = None;
        for version in probe::versions(&image) {
            let target = Target::calibrate(pose(template, &image, &version), head)?;
            if let Some(refusal) = diagnose::overridden(head, &target)? {
                return Err(refusal);
            }
            if let Some(changes) = self.fence.closed(|| probe::find(head, &target))? {
                audited.lines = probe::lines(&changes);
                return self.prove(&audited.object, changes, &mut audited.warnings);
            }
            first.get_or_insert(target);
        }
        let target = first.ok_or_else(|| no_pods(&audited.object))?;
        if diagnose::in_cluster(head, &target)?.is_none()
            && let Some(lines) = pins::find(self, &target.goal, &image)?
        {
            audited.lines = lines;
            return Ok(Way::Pin);
        }
        Err(diagnose::no_edit(head, &target)?)
    }

    /// Proves the revert of a release that changed just these lines, with all else that they set in its pods.
    fn prove(&self, object: &ObjectRef, changes: Vec<Change>, warnings: &mut Vec<Warning>) -> Result<Way, Refusal> {
        let head = self.head;
        let base = one_branch(&changes)?;
        let files = overlay(&changes).unwrap_or_default();
        let probed = head.with(files.clone());
        let mut goal = self.goal.clone();
        for pods in self.live.iter().map(Object::reference) {
            let read = |scene: &Scene| -> Result<Option<Fields>, Refusal> {
                Ok(scene.render(&goal.app)?.find(&head.world, &pods)?.map(|found| Part::Template.of(found)))
            };
            let sides =
                read(&probed)?.zip(read(head)?).filter(|(running, failed)| pods == *object || running != failed);
            goal.aspects.extend(sides.map(|(running, failed)| Aspect::new(pods, Part::Template, running, failed)));
        }
        let target = Target::calibrate(goal, head)?;
        let draft = Draft { target, history: None, base, changes, unknown_values: None, renders: 0 };
        let proof = settle::settle(head, &[&draft], self.surveys)?;
        let revert = proof.revert();
        warnings.extend(revert.findings.warnings.iter().cloned());
        let is_edited = |place| revert.files.iter().any(|file| revert.base.place(&file.path) == place);
        Ok(if files.into_keys().all(is_edited) { Way::Edit } else { Way::Override })
    }

    fn is_release(&self) -> bool {
        self.goal.subject.is(Kind::HELM_RELEASE)
    }
}

fn one_branch(changes: &[Change]) -> Result<Checkout, Refusal> {
    match changes {
        [first, rest @ ..] if rest.iter().all(|change| change.file.at == first.file.at) => Ok(first.file.at.clone()),
        _ => Err(Refusal::new(
            Code::NoEditFound,
            format!(
                "the version is set on more than one branch, so no one pull request can hold its revert: {}",
                list(changes.iter().map(|change| format!("{} of {}", change.file.place.path, change.file.at.repo)))
            ),
            "Keep the parts of the version on one branch.",
        )),
    }
}

fn no_pods(object: &ObjectRef) -> Refusal {
    Refusal::new(
        Code::UnsupportedWorkload,
        format!("{} has no pod template", code(object)),
        "Give it a template with containers, or a `workloadRef` to one.",
    )
}

/// During an incident these refusals give the command that resets the value. Here it would deploy the probe.
fn without_probe(refusal: Refusal) -> Refusal {
    let next_step = match refusal.code {
        Code::ValueInCluster => "Declare the value in git, and remove it from the cluster.",
        Code::PinnedRevision => {
            "Declare the app in git, so that a revert can move its pin, or have it follow a branch."
        }
        _ => return refusal,
    };
    Refusal { next_step: next_step.into(), ..refusal }
}

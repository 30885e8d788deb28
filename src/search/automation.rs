//! Keeps image automation from bringing the failed tag back.

use serde_json::{Value, json};

use super::change::{Change, File, Operation};
use crate::model::text::code;
use crate::model::{Checkout, Commit, Image, ImageChange, Json, Kind, Object, ObjectRef, Refusal, Warning};
use crate::prove::readers::{Declared, Survey, holds, is_yaml};
use crate::prove::{Scene, Target};
use crate::yaml::{self, Step};

const UPDATER: &str = "argocd-image-updater.argoproj.io";
/// What an ImageRepository excludes until it has a list of its own.
const SIGNATURES: &str = r"^.*\.sig$";
const MOST_EXCLUSIONS: usize = 25;

/// One tool that would bump the image again.
pub struct Bumper {
    /// The setting to change by hand.
    pub advice: String,
    pub block: Option<Block>,
}

/// A change to an ignore list in the repository.
pub struct Block {
    pub change: Change,
    pub object: ObjectRef,
    pub note: String,
}

impl Bumper {
    pub fn warning(&self) -> Warning {
        Warning { code: "image-automation", text: self.advice.clone() }
    }
}

pub struct Scan<'a> {
    pub head: &'a Scene<'a>,
    pub base: &'a Checkout,
    pub survey: &'a Survey,
    pub target: &'a Target,
    pub changes: &'a [Change],
    pub shipped: Option<&'a Commit>,
}

impl Scan<'_> {
    pub fn bumpers(&self) -> Result<Vec<Bumper>, Refusal> {
        let mut bumpers = Vec::new();
        for ImageChange { failed, .. } in super::images(self.target) {
            let Some(image) = failed.as_deref().map(Image::parse) else { continue };
            let Some(tag) = image.tag else { continue };
            bumpers.extend(self.flux(tag)?);
            bumpers.extend(self.image_updater(image.name, tag)?);
            bumpers.extend(
                self.renovate(image.name, tag)
                    .into_iter()
                    .chain(self.kargo(tag))
                    .map(|advice| Bumper { advice, block: None }),
            );
        }
        bumpers.dedup_by(|a, b| a.advice == b.advice);
        Ok(bumpers)
    }

    fn flux(&self, tag: &str) -> Result<Option<Bumper>, Refusal> {
        let mut lines = self.changes.iter().filter_map(|change| {
            let (text, splice) = (change.file.text.as_ref()?, change.splice()?);
            Some(&text[yaml::line_start(text, splice.range.start)..yaml::next_line(text, splice.range.start)])
        });
        let Some((namespace, name)) = lines.find_map(|line| marker(line).filter(|_| line.contains(tag))) else {
            return Ok(None);
        };
        let pattern = format!("^{}$", regex::escape(tag));
        let policy = code(format!("{namespace}/{name}"));
        let advice = format!(
            "Flux's ImagePolicy {policy} will write {} back. Add {} to the `exclusionList` of its ImageRepository, and keep {} there.",
            code(tag),
            code(&pattern),
            code(SIGNATURES),
        );
        let repository = self.only("ImagePolicy", namespace, name).and_then(|policy| {
            let reference = policy.object.at("/spec/imageRepositoryRef");
            self.only("ImageRepository", reference.text("/namespace").unwrap_or(namespace), reference.text("/name")?)
        });
        // Without Flux in this cluster, the list belongs to another one, where nothing failed.
        let runs_here = self.head.world.cluster.of(Kind::GIT_REPOSITORY).next().is_some();
        let Some(repository) = repository.filter(|_| runs_here) else {
            return Ok(Some(Bumper { advice, block: None }));
        };
        let listed = repository.object.items("/spec/exclusionList");
        if listed.iter().any(|known| *known == *pattern) {
            return Ok(None);
        }
        if listed.len() >= MOST_EXCLUSIONS || self.others_run(tag, repository)? {
            return Ok(Some(Bumper { advice, block: None }));
        }
        let note = format!("It also keeps the ImagePolicy {policy} from choosing {} again.", code(tag));
        let inherited = if listed.is_empty() { &[SIGNATURES.into()][..] } else { &[] };
        let block = self.extend(repository, yaml::keys(["spec", "exclusionList"]), inherited, &pattern, note)?;
        Ok(Some(Bumper { advice, block }))
    }

    /// Whether a line that stays has the tag from the same ImageRepository. Excluding it would downgrade that too.
    fn others_run(&self, tag: &str, repository: &Declared) -> Result<bool, Refusal> {
        let policies = self.survey.declared.iter().map(|declared| &declared.object);
        let policies =
            policies.filter(|policy| policy.text("/spec/imageRepositoryRef/name") == Some(repository.object.name()));
        let policies: Vec<_> = policies.map(Object::name).collect();
        let runs = |text: &str| {
            text.lines()
                .any(|line| line.contains(tag) && marker(line).is_some_and(|(_, name)| policies.contains(&name)))
        };
        let edited = super::change::overlay(self.changes).unwrap_or_default();
        for path in self.head.world.git.search(self.base, &is_yaml, &|content| holds(content, runs))? {
            let content = match edited.get(&self.base.place(&path)) {
                Some(edited) => edited.clone(),
                None => self.head.world.git.read(self.base, &path)?,
            };
            if content.is_some_and(|content| holds(&content, runs)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn image_updater(&self, image: &str, tag: &str) -> Result<Option<Bumper>, Refusal> {
        let render = self.head.render(&self.target.goal.app)?;
        let (app, live) = (&render.app, &self.target.goal.app);
        let is_ours = |written: &str| Image::parse(written.trim()).name == image;
        let note = format!("It also tells Argo CD Image Updater to ignore {}.", code(tag));

        for declared in self.survey.declared.iter().filter(|declared| declared.object.kind() == "ImageUpdater") {
            let spec = declared.object.at("/spec");
            for (app_index, reference) in spec.items("/applicationRefs").iter().enumerate() {
                let pattern = reference.text("/namePattern").and_then(|pattern| globset::Glob::new(pattern).ok());
                let Some(pattern) = pattern.map(|glob| glob.compile_matcher()).filter(|glob| glob.is_match(app.name()))
                else {
                    continue;
                };
                let Some(index) =
                    reference.items("/images").iter().position(|entry| entry.text("/imageName").is_some_and(is_ours))
                else {
                    continue;
                };
                // The most specific list replaces the others.
                let lists = [&reference["images"][index], reference, spec]
                    .map(|level| level.items("/commonUpdateSettings/ignoreTags"));
                let in_force = lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default();
                if in_force.iter().any(|ignored| ignored == tag) {
                    return Ok(None);
                }
                let advice = format!(
                    "Argo CD Image Updater will write {} back. Add it to `commonUpdateSettings.ignoreTags` of that image in {}.",
                    code(tag),
                    code(declared.object.reference()),
                );
                let apps = self.head.world.cluster.of(Kind::APPLICATION).filter(|other| pattern.is_match(other.name()));
                let steps = [
                    yaml::keys(["spec", "applicationRefs"]),
                    vec![Step::Index(app_index), Step::Key("images".into()), Step::Index(index)],
                ];
                let path = [steps.concat(), yaml::keys(["commonUpdateSettings", "ignoreTags"])].concat();
                let inherited = if lists[0].is_empty() { in_force } else { &[] };
                let block = if apps.count() > 1 { None } else { self.extend(declared, path, inherited, tag, note)? };
                return Ok(Some(Bumper { advice, block }));
            }
        }

        let listed = [app, live].into_iter().find_map(|app| app.annotation(&format!("{UPDATER}/image-list")));
        let mut entries =
            listed.unwrap_or_default().split(',').map(|entry| entry.trim().split_once('=').unwrap_or(("", entry)));
        let Some((alias, _)) = entries.find(|(_, written)| is_ours(written)) else {
            let by_updater = self.shipped.is_some_and(|commit| commit.author.contains("argocd-image-updater"));
            let advice = format!(
                "Argo CD Image Updater wrote {} and will write it back. Add it to that image's `ignoreTags`.",
                code(tag)
            );
            return Ok(by_updater.then_some(Bumper { advice, block: None }));
        };
        let key =
            if alias.is_empty() { format!("{UPDATER}/ignore-tags") } else { format!("{UPDATER}/{alias}.ignore-tags") };
        let ignored =
            app.annotation(&key).or(app.annotation(&format!("{UPDATER}/ignore-tags"))).filter(|list| !list.is_empty());
        if ignored.is_some_and(|list| list.split(',').any(|known| known.trim() == tag)) {
            return Ok(None);
        }
        let value = ignored.map_or_else(|| tag.to_owned(), |list| format!("{list},{tag}"));
        let advice = format!(
            "Argo CD Image Updater will write {} back. Annotate {} with {}.",
            code(tag),
            code(app.reference()),
            code(format!("{key}={value}")),
        );
        let manifests = render.parent.as_ref().map(|parent| super::manifests_of(self.head, parent, app)).transpose()?;
        let block = manifests.into_iter().flatten().find(|(file, _)| file.at == *self.base).map(|(file, document)| {
            let path = yaml::keys(["metadata", "annotations", &key]);
            Block {
                change: Change::new(&file, Operation::Set { document, path, value: value.into() }),
                object: app.reference(),
                note,
            }
        });
        Ok(Some(Bumper { advice, block }))
    }

    fn renovate(&self, image: &str, tag: &str) -> Option<String> {
        let commit = self.shipped?;
        let rule = json!({"matchPackageNames": [image], "allowedVersions": format!("!/^{}$/", regex::escape(tag))});
        let by_renovate = [&commit.author, &commit.email, &commit.message]
            .iter()
            .any(|text| text.to_lowercase().contains("renovate"));
        by_renovate.then(|| {
            format!(
                "Renovate will propose {} again. Close that pull request unmerged, or add {} to `packageRules`.",
                code(tag),
                code(rule)
            )
        })
    }

    fn kargo(&self, tag: &str) -> Option<String> {
        let stage = self.target.goal.app.annotation("kargo.akuity.io/authorized-stage");
        let by_kargo = self.shipped.is_some_and(|commit| commit.author.eq_ignore_ascii_case("kargo"));
        (stage.is_some() || by_kargo).then(|| {
            let stage = stage.map_or_else(|| "this stage".into(), |stage| format!("the stage {}", code(stage)));
            let pattern = code(format!("^{}$", regex::escape(tag)));
            format!("Kargo may promote {} again. Promote the earlier Freight to {stage}, or add {pattern} to the Warehouse's `ignoreTagsRegexes`.", code(tag))
        })
    }

    /// The one manifest of an object. With several, nothing says which this cluster runs.
    fn only(&self, kind: &str, namespace: &str, name: &str) -> Option<&Declared> {
        let mut all = self.survey.declared.iter().filter(|Declared { object, .. }| {
            object.kind() == kind && object.name() == name && [namespace, ""].contains(&object.namespace())
        });
        all.next().filter(|_| all.next().is_none())
    }

    /// Adds `item` to a list. A list that is not there yet starts with what it used to inherit.
    fn extend(
        &self,
        declared: &Declared,
        path: Vec<Step>,
        inherited: &[Value],
        item: &str,
        note: String,
    ) -> Result<Option<Block>, Refusal> {
        let file = File::read(self.head.world.git, self.base, &declared.path)?;
        let Some(document) = file.document_of(&declared.object).filter(|_| !file.is_encrypted()) else {
            return Ok(None);
        };
        let operation = match inherited {
            [] => Operation::Append { document, path, value: item.into() },
            _ => Operation::Set { document, path, value: inherited.iter().cloned().chain([item.into()]).collect() },
        };
        Ok(Some(Block { change: Change::new(&file, operation), object: declared.object.reference(), note }))
    }
}

/// The namespace and name in `# {"$imagepolicy": "flux-system:cart:tag"}`.
fn marker(line: &str) -> Option<(&str, &str)> {
    let mut parts = line.split_once("\"$imagepolicy\"")?.1.split('"').nth(1)?.split(':');
    parts.next().zip(parts.next())
}

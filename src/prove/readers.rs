//! Which parts of a repository may read a file. It errs towards yes: planning the app then says for sure.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde_json::Value;

use super::roots::{Roots, may_follow, strings};
use crate::model::{Checkout, EntryKind, Git, Json, Object, Objects, Refusal};
use crate::model::{file_name, join, parent, relative};
use crate::{trace, yaml};

pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// What one reading of a whole commit found.
#[derive(Debug, Default)]
pub struct Survey {
    /// The apps and image automation objects that plain files declare.
    pub declared: Vec<Declared>,
    /// Each symlink with the path that it points at.
    links: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Declared {
    pub path: String,
    pub object: Object,
}

/// Reads each commit once, however many rollbacks it holds.
#[derive(Default)]
pub struct Surveys(Mutex<HashMap<Checkout, Arc<Surveyed>>>);

type Surveyed = OnceLock<Result<Arc<Survey>, Refusal>>;

impl Surveys {
    pub fn of(&self, git: &dyn Git, at: &Checkout) -> Result<Arc<Survey>, Refusal> {
        let cell = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(at.clone()).or_default().clone();
        cell.get_or_init(|| survey(git, at).map(Arc::new)).clone()
    }
}

pub fn is_yaml(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}

pub fn holds(content: &[u8], test: impl Fn(&str) -> bool) -> bool {
    yaml::decode(content).is_ok_and(|text| test(&text))
}

fn survey(git: &dyn Git, at: &Checkout) -> Result<Survey, Refusal> {
    let declares = |text: &str| {
        let kinds = text.split("kind").skip(1).map(|rest| rest.trim_start_matches([':', ' ', '"', '\'']));
        let kinds = kinds.filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
        kinds.into_iter().any(|kind| match kind {
            "Application" | "ApplicationSet" | "HelmRelease" | "ImageUpdater" | "ImagePolicy" | "ImageRepository" => {
                true
            }
            _ => kind == "Kustomization" && text.contains("kustomize.toolkit.fluxcd.io"),
        }) && !text.contains("openAPIV3Schema")
    };
    let mut survey = Survey::default();
    for path in git.search(at, &is_yaml, &|content| holds(content, declares))? {
        let Ok(Some(content)) = git.read(at, &path) else { continue };
        if git.entry(at, &path)? == Some(EntryKind::Symlink) {
            let target = join(parent(&path), &String::from_utf8_lossy(&content));
            survey.links.extend(target.ok().map(|target| (path, target)));
            continue;
        }
        let objects = yaml::documents(&content).unwrap_or_default().into_iter().map(Object::new);
        let wanted = objects.filter(|object| trace::is_app(object) || object.kind().starts_with("Image"));
        survey.declared.extend(wanted.map(|object| Declared { path: path.clone(), object }));
    }
    Ok(survey)
}

/// Some files, and the charts, kustomizations and symlinks that lead to them.
#[derive(Debug, Default)]
pub struct Reach {
    /// Files, and the directories of charts and kustomizations.
    paths: BTreeSet<String>,
    /// The kustomization files among them.
    pub kustomizations: BTreeSet<String>,
    /// The directory of a kustomization or chart, and a path that it names.
    references: BTreeSet<(String, String)>,
}

impl Reach {
    pub fn of(git: &dyn Git, at: &Checkout, survey: &Survey, files: &BTreeSet<String>) -> Result<Self, Refusal> {
        let mut reach = Self::default();
        let mut fresh = files.clone();
        while !fresh.is_empty() {
            for path in fresh.clone() {
                fresh.extend(reach.enclosing(git, at, &path)?);
            }
            reach.paths.extend(fresh.iter().cloned());
            let linked = survey.links.iter().flat_map(|(link, target)| {
                let below =
                    fresh.iter().filter_map(move |path| relative(path, target).map(|rest| format!("{link}/{rest}")));
                below.chain(fresh.contains(target).then(|| link.clone()))
            });
            // A link to its own ancestor would lead on for ever.
            let linked: Vec<_> = linked.filter(|path| path.matches('/').count() < 32).take(1000).collect();
            fresh =
                &reach.includers(git, at, &fresh)?.into_iter().chain(linked).collect::<BTreeSet<_>>() - &reach.paths;
        }
        Ok(reach)
    }

    /// The charts that hold `path`, or its directory if it is a kustomization.
    fn enclosing(&mut self, git: &dyn Git, at: &Checkout, path: &str) -> Result<Vec<String>, Refusal> {
        if KUSTOMIZATIONS.contains(&file_name(path)) {
            self.kustomizations.insert(path.into());
            return Ok(vec![parent(path).into()]);
        }
        let mut charts = Vec::new();
        for directory in path.match_indices('/').map(|(end, _)| &path[..end]).chain([""]) {
            if git.entry(at, &join(directory, "Chart.yaml")?)?.is_some() {
                charts.push(directory.into());
            }
        }
        Ok(charts)
    }

    /// The kustomizations and `Chart.yaml` files that name one of `paths`.
    fn includers(&mut self, git: &dyn Git, at: &Checkout, paths: &BTreeSet<String>) -> Result<Vec<String>, Refusal> {
        let names: BTreeSet<_> = paths.iter().map(|path| file_name(path)).collect();
        let mentions = |text: &str| {
            let words = text.split(|c: char| c.is_whitespace() || "[]{},'\"=".contains(c));
            let mut last_parts = words.map(|word| file_name(word.trim_end_matches(['/', '.']).trim_end_matches('/')));
            text.contains("helmCharts")
                || last_parts.any(|part| !part.is_empty() && names.contains(part))
                || climbs(text)
        };
        let named = |name: &str| KUSTOMIZATIONS.contains(&file_name(name)) || file_name(name) == "Chart.yaml";
        let mut found = Vec::new();
        for file in git.search(at, &named, &|content| holds(content, mentions))? {
            let Ok(Some(content)) = git.read(at, &file) else { continue };
            let documents = Value::from(yaml::documents(&content).unwrap_or_default());
            let local_charts = documents[0].items("/helmCharts").iter().filter_map(|chart| {
                Some(format!(
                    "{}/{}",
                    documents[0].text("/helmGlobals/chartHome").unwrap_or("charts"),
                    chart.text("/name")?
                ))
            });
            let references = strings(&documents, &|_| true).into_iter().filter(|text| !text.is_empty());
            let references = references.map(|text| text.rsplit('=').next().unwrap_or(text).replace("file://", ""));
            for path in references.chain(local_charts).filter_map(|reference| join(parent(&file), &reference).ok()) {
                if paths.contains(&path) {
                    self.references.insert((parent(&file).into(), path));
                    found.push(file.clone());
                }
            }
        }
        Ok(found)
    }

    /// `directories` and those whose kustomizations include them, however indirectly.
    pub fn above<'a>(&'a self, mut directories: BTreeSet<&'a str>) -> BTreeSet<&'a str> {
        let next = |known: &BTreeSet<&str>| {
            self.references.iter().find(|(from, to)| known.contains(to.as_str()) && !known.contains(from.as_str()))
        };
        while let Some((from, _)) = next(&directories) {
            directories.insert(from);
        }
        directories
    }

    /// How `app`'s spec points at these paths.
    pub fn pointing(&self, app: &Object, at: &Checkout, cluster: &Objects) -> Option<Pointing> {
        let pointing = |root: String| {
            let below = || self.paths.iter().filter(|path| relative(path, &root).is_some());
            if self.paths.contains(&root) || below().any(|path| parent(path) == root) {
                return Some(Pointing::Directly);
            }
            below().next().map(|_| Pointing::FromAbove)
        };
        let by_spec = Roots::of(app).all().filter_map(pointing).max().filter(|_| may_follow(app, at, cluster));
        by_spec.or_else(|| trace::flux::reads_indirectly(app, &at.repo, cluster).then_some(Pointing::FromAbove))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pointing {
    FromAbove,
    Directly,
}

/// Whether the text names a directory by dots alone, such as `../..`.
fn climbs(text: &str) -> bool {
    let mut words = text.split(|c: char| c.is_whitespace() || "[],'\"".contains(c));
    words.any(|word| word.trim_end_matches('/').ends_with(".."))
}

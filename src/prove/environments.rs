//! The other environments that an edit may reach: the cluster's apps, and those that only the repository shows.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use super::readers::{Declared, Pointing, Reach, Survey};
use super::roots::{Roots, strings};
use super::scene::{Render, Scene};
use super::{manifests, siblings};
use crate::model::text::{code, list};
use crate::model::{Checkout, Json, Kind, Object, ObjectRef, Place, Refusal, RepoUrl, parent, relative};
use crate::trace::{self, Layout};
use crate::yaml;

const MOST_NESTING: usize = 4;

/// Something that did not fail, and that the edit would change or cannot be shown to leave alone.
#[derive(Debug, Clone)]
pub struct Bystander {
    pub name: String,
    /// Such as "would change in …".
    pub effect: String,
    /// The edited files that it reads.
    pub files: BTreeSet<Place>,
    /// Why it cannot be rendered.
    pub cause: Option<Box<Refusal>>,
}

#[derive(Debug, Default)]
pub struct Others {
    pub unchanged: Vec<String>,
    pub aggregates: Vec<String>,
    pub bystanders: Vec<Bystander>,
    /// Apps above the edited files that cannot be planned, so that nobody can say what they read.
    pub unknown: Vec<String>,
    /// Files that each declare a failed app which was applied by hand. All but one may serve other clusters.
    pub copies: Vec<String>,
    /// Apps that only git declares, on a directory that holds a failed app's own.
    pub gatherers: Vec<String>,
}

struct Candidate {
    name: String,
    app: Object,
    is_live: bool,
    /// Its spec names a reached path itself, so it counts as a reader even if it cannot be planned.
    is_certain: bool,
}

pub struct Check<'a> {
    pub head: &'a Scene<'a>,
    pub edited: &'a Scene<'a>,
    pub base: &'a Checkout,
    pub survey: &'a Survey,
    /// The failed apps and all that they rest on, at HEAD.
    pub failed: &'a [Rc<Render>],
    /// ConfigMaps and sources that the edit changes, which other apps may read too.
    pub changed_lookups: &'a [ObjectRef],
    /// Stop at the first bystander.
    pub hurry: bool,
}

impl Check<'_> {
    pub fn run(&self) -> Result<Others, Refusal> {
        let edited: BTreeSet<_> = self.edited.overlay.keys().map(|file| file.path.clone()).collect();
        let watched = &edited | &self.declarations();
        let reach = Reach::of(self.head.world.git, self.base, self.survey, &watched)?;
        let mut others = Others { copies: self.copies(), ..Others::default() };

        let mut candidates = self.known_apps(&reach)?;
        let mut named: BTreeSet<_> = candidates.iter().flat_map(|candidate| Roots::of(&candidate.app).all()).collect();
        named.extend(self.failed.iter().flat_map(|render| Roots::of(&render.app).all()));
        candidates.extend(self.overlays(&reach, &named, &mut others)?);
        for render in self.failed {
            let siblings = siblings::of(self.head.world.git, self.base, render, &edited)?;
            let unused = siblings.into_iter().filter(|(file, _)| !named.contains(file) && !self.is_failed_input(file));
            candidates.extend(unused.map(|(name, app)| Candidate { name, app, is_live: false, is_certain: true }));
        }

        for candidate in &candidates {
            self.compare(candidate, &reach, &watched, 0, &mut others);
            if self.hurry && !others.bystanders.is_empty() {
                break;
            }
        }
        Ok(others)
    }

    /// The files that declare a failed app which reads an edited file. Another cluster may build on them too.
    fn declarations(&self) -> BTreeSet<String> {
        let readers = self.failed.iter().filter(|render| render.parent.is_some() && !self.files_of(render).is_empty());
        let readers: Vec<_> = readers.map(|render| (render.app.kind(), render.app.name())).collect();
        let declared = self.survey.declared.iter().filter(|d| readers.contains(&(d.object.kind(), d.object.name())));
        declared.map(|declared| declared.path.clone()).filter(|path| self.is_failed_input(path)).collect()
    }

    fn copies(&self) -> Vec<String> {
        let by_hand =
            self.failed.iter().filter(|render| render.parent.is_none() && !render.app.is(Kind::KUSTOMIZATION));
        let copies = by_hand.map(|render| {
            let is_copy =
                |d: &&Declared| manifests::stands_for(&d.object, &render.app, self.survey, self.head.world.cluster);
            self.survey.declared.iter().filter(is_copy).map(|declared| declared.path.clone()).collect::<Vec<_>>()
        });
        copies.filter(|copies| copies.len() > 1).flatten().collect()
    }

    fn known_apps(&self, reach: &Reach) -> Result<Vec<Candidate>, Refusal> {
        let cluster = self.head.world.cluster;
        let candidate = |app: &Object, name: &dyn Fn() -> String, is_live| {
            let looks_up =
                |changed: &ObjectRef| strings(app.at("/spec"), &|key| key == "name").contains(&&*changed.name);
            let pointing = reach.pointing(app, self.base, cluster);
            (pointing.is_some() || self.changed_lookups.iter().any(looks_up)).then(|| Candidate {
                name: name(),
                app: app.clone(),
                is_live,
                is_certain: pointing != Some(Pointing::FromAbove)
                    && !app.is(Kind::APPLICATION_SET)
                    && !self.edits_only_values_unknown_to(app),
            })
        };
        let live = cluster.iter().filter(|object| trace::is_app(object));
        let live = live.filter_map(|app| candidate(app, &|| app.reference().to_string(), true));
        let mut candidates: Vec<_> = live.filter(|other| !self.is_failed(&other.app)).collect();

        for parent in self.failed.iter().filter_map(|render| render.parent.as_ref()) {
            let children = parent.objects(&self.head.world)?.iter().filter(|object| trace::is_app(object));
            let unsynced = children.filter(|app| cluster.get(&app.reference()).is_none() && !self.is_failed(app));
            candidates.extend(unsynced.filter_map(|app| candidate(app, &|| app.reference().to_string(), false)));
        }
        for declared in self.survey.declared.iter().filter(|declared| trace::is_app(&declared.object)) {
            let app = self.with_namespace(&declared.object);
            let name = || format!("{} {} in {}", app.kind(), app.name(), declared.path);
            let Some(other) = candidate(&app, &name, false) else { continue };
            let is_twin =
                |live: &Candidate| live.app.reference() == app.reference() && live.app.at("/spec") == app.at("/spec");
            if !self.is_failed_input(&declared.path) && !self.stands_for_failed(&app) && !candidates.iter().any(is_twin)
            {
                candidates.push(other);
            }
        }
        Ok(candidates)
    }

    /// Kustomizations that include an edited file and that no known app names.
    fn overlays(
        &self,
        reach: &Reach,
        named: &BTreeSet<String>,
        others: &mut Others,
    ) -> Result<Vec<Candidate>, Refusal> {
        let own = self.failed.iter().flat_map(|render| render.plan.layouts()).filter_map(|layout| match layout {
            Layout::Kustomize { file } => Some(parent(&file.path).to_owned()),
            _ => None,
        });
        let own: Vec<_> = own.collect();
        let aggregates = reach.above(own.iter().map(String::as_str).collect());
        let mut candidates = Vec::new();
        for file in reach.kustomizations.iter().filter(|file| !self.is_failed_input(file)) {
            let content = self.head.world.git.read(self.base, file)?.unwrap_or_default();
            let is_component = yaml::documents(&content).is_ok_and(|all| all.iter().any(|d| d["kind"] == "Component"));
            let directory = parent(file);
            if named.contains(directory) || is_component || content.is_empty() {
                continue;
            }
            if aggregates.contains(directory) {
                others.aggregates.push(file.clone());
            } else {
                let app = self.app_at(directory);
                candidates.push(Candidate { name: file.clone(), app, is_live: false, is_certain: true });
            }
        }
        Ok(candidates)
    }

    /// An app that builds `directory` as the failed one's controller would.
    fn app_at(&self, directory: &str) -> Object {
        let flux = self.failed.iter().find(|r| {
            // A source that is copied together has other paths than git.
            let url = r.lookups.first().and_then(|source| RepoUrl::parse(source.text("/spec/url")?));
            r.app.is(Kind::KUSTOMIZATION)
                && r.inputs.checkouts.contains(self.base)
                && url.as_ref() == Some(&self.base.repo)
        });
        Object::new(match flux.map(|render| &render.app) {
            Some(app) => json!({
                "apiVersion": app.at("/apiVersion"), "kind": app.kind(),
                "metadata": {"name": "overlay", "namespace": app.namespace()},
                "spec": {"path": directory, "sourceRef": app.at("/spec/sourceRef"), "postBuild": app.at("/spec/postBuild")},
            }),
            None => json!({
                "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "overlay"},
                "spec": {
                    "destination": {"namespace": "default"},
                    "source": {"repoURL": self.base.repo.url(), "targetRevision": self.base.branch, "path": format!("./{directory}")},
                },
            }),
        })
    }

    fn compare(
        &self,
        candidate: &Candidate,
        reach: &Reach,
        watched: &BTreeSet<String>,
        depth: usize,
        others: &mut Others,
    ) {
        let Candidate { name, app, is_live, is_certain } = candidate;
        let world = &self.head.world;
        if !is_live && self.gathers(app, reach) {
            return others.gatherers.push(name.clone());
        }
        let plan = |scene: &Scene| if *is_live { scene.render(app) } else { scene.render_as_given(app, None) };
        let mut blocked = |(effect, cause): (String, Option<Box<Refusal>>), mut files: BTreeSet<Place>| {
            if files.is_empty() {
                files.extend(self.edited.overlay.keys().cloned());
            }
            others.bystanders.push(Bystander { name: name.clone(), effect, files, cause });
        };
        let unrenderable = |refusal: Refusal| {
            (format!("may read it and cannot be rendered: {}", refusal.reason), Some(refusal.into()))
        };
        let before = match plan(self.head) {
            Ok(before) => before,
            Err(refusal) if *is_certain => return blocked(unrenderable(refusal), self.reached_by(app)),
            Err(_) if *is_live && !app.is(Kind::APPLICATION_SET) => return others.unknown.push(name.clone()),
            Err(_) => return,
        };
        let files = self.files_of(&before);
        let looks_up = before.lookups.iter().any(|lookup| self.changed_lookups.contains(&lookup.reference()));
        let declares = !is_live && watched.iter().any(|path| before.inputs.depends_on(&self.base.place(path)));
        if !files.is_empty() || looks_up {
            match plan(self.edited).and_then(|after| before.changes(world, &after)) {
                Ok(mut changes) => {
                    changes.retain(|changed| !self.is_failed_child(&before, changed));
                    if !changes.is_empty() {
                        return blocked((format!("would change in {}", list(&changes)), None), files);
                    }
                    others.unchanged.push(name.clone());
                }
                Err(refusal) => return blocked(unrenderable(refusal), files),
            }
        } else if !declares && (*is_live || !app.is(Kind::APPLICATION_SET)) {
            return;
        }
        // The children of a live app are in the cluster themselves.
        let children = if *is_live || depth >= MOST_NESTING { &[] } else { before.objects(world).unwrap_or_default() };
        for child in children.iter().filter(|child| trace::is_app(child) && !self.stands_for_failed(child)) {
            if let Some(pointing) = reach.pointing(child, self.base, world.cluster) {
                let name = format!("{} {} of {name}", child.kind(), child.name());
                let is_certain = pointing == Pointing::Directly;
                let child = Candidate { name, app: self.with_namespace(child), is_live: false, is_certain };
                self.compare(&child, reach, watched, depth + 1, others);
            }
        }
    }

    /// Whether `app` deploys, to the cluster it runs in, a folder of apps with a failed one among them. It is an
    /// aggregate with a manifest: no edit could tell it from the failed app.
    fn gathers(&self, app: &Object, reach: &Reach) -> bool {
        if app.is(Kind::APPLICATION_SET) || !manifests::is_local(app) {
            return false;
        }
        let roots = Roots::of(app).directories;
        self.failed.iter().filter(|render| render.parent.is_none()).any(|render| {
            render.plan.layouts().into_iter().any(|layout| {
                let own = match &layout {
                    Layout::Kustomize { file } => parent(&file.path),
                    Layout::Directory { directory } => &directory.path,
                    Layout::Helm { .. } | Layout::Command { .. } => return false,
                };
                let holds = |root: &String| {
                    let lists = reach.kustomizations.iter().any(|file| parent(file) == root);
                    let includes = !lists || reach.above([own].into()).contains(root.as_str());
                    (relative(own, root).is_some() && own != root && includes)
                        || (own == root && app.kind() != render.app.kind())
                };
                roots.iter().any(holds)
            })
        })
    }

    /// The edited files that lead to an app which cannot be planned.
    fn reached_by(&self, app: &Object) -> BTreeSet<Place> {
        let world = &self.head.world;
        let reaches = |file: &&Place| {
            let reach = Reach::of(world.git, self.base, self.survey, &[file.path.clone()].into());
            reach.map_or(true, |reach| reach.pointing(app, self.base, world.cluster).is_some())
        };
        self.edited.overlay.keys().filter(reaches).cloned().collect()
    }

    fn files_of(&self, render: &Render) -> BTreeSet<Place> {
        self.edited.overlay.keys().filter(|file| render.inputs.depends_on(file)).cloned().collect()
    }

    fn is_failed(&self, app: &Object) -> bool {
        self.failed.iter().any(|render| render.app.reference() == app.reference())
    }

    fn is_failed_child(&self, parent: &Render, changed: &ObjectRef) -> bool {
        let child = parent.find(&self.head.world, changed).ok().flatten();
        child.is_some_and(|child| trace::is_app(child) && self.stands_for_failed(child))
    }

    fn is_failed_input(&self, path: &str) -> bool {
        let file = self.base.place(path);
        self.failed.iter().any(|render| render.inputs.files.contains(&file))
    }

    fn stands_for_failed(&self, app: &Object) -> bool {
        let mut by_hand = self.failed.iter().filter(|render| render.parent.is_none());
        by_hand.any(|render| manifests::stands_for(app, &render.app, self.survey, self.head.world.cluster))
    }

    /// Whether the edit touches only value files that the failed apps list and `app` does not.
    fn edits_only_values_unknown_to(&self, app: &Object) -> bool {
        let ours: BTreeSet<_> = self.failed.iter().flat_map(|render| Roots::of(&render.app).extras).collect();
        let theirs = Roots::of(app).extras;
        let is_listed = |path: &String| theirs.iter().any(|root| root == path || relative(path, root).is_some());
        self.edited.overlay.keys().all(|file| ours.contains(&file.path) && !is_listed(&file.path))
    }

    /// A manifest often leaves its namespace to a kustomization.
    fn with_namespace(&self, app: &Object) -> Object {
        let mut app = app.clone();
        let like = self.failed.iter().find(|render| render.app.kind() == app.kind());
        if let Some(like) = like.filter(|_| app.namespace().is_empty()) {
            json_patch::merge(app.value_mut(), &json!({"metadata": {"namespace": like.app.namespace()}}));
        }
        app
    }
}

impl Bystander {
    pub fn sentence(&self) -> String {
        format!("{} did not fail, and {}", code(&self.name), self.effect)
    }
}

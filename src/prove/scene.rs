//! What the GitOps controllers would apply from one version of git.
//!
//! An app's own spec may come from git too, through a parent app. So an app is rendered as its parent declares it,
//! up to the first app that only the cluster holds.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::config::Config;
use crate::manifest::{Fields, Path};
use crate::model::text::code;
use crate::model::{
    Bytes, Checkout, Code, Git, Inputs, Object, ObjectRef, Objects, Overlay, Place, Refusal, Workspace,
};
use crate::trace::{self, Plan, Renderer};

const MOST_PARENTS: usize = 16;

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub cluster: &'a Objects,
    pub git: &'a dyn Git,
    pub renderer: &'a dyn Renderer,
    pub config: &'a Config,
}

/// One app in one scene. No tool runs until its objects are asked for.
pub struct Render {
    /// The spec that was used.
    pub app: Object,
    pub plan: Plan,
    /// Its own, without those of `sources`.
    pub inputs: Inputs,
    /// The app that declares this one.
    pub parent: Option<Rc<Render>>,
    /// The apps that declare what it looked up.
    pub sources: Vec<Rc<Render>>,
    /// The ConfigMaps and source objects that it read.
    pub lookups: Vec<Object>,
    /// Why its parent could not be rendered, if it has one in the cluster and none here.
    pub cut: Option<Refusal>,
    objects: OnceCell<Result<Vec<Object>, Refusal>>,
    again: OnceCell<Result<Vec<Object>, Refusal>>,
}

impl Render {
    pub fn objects(&self, world: &World) -> Result<&[Object], Refusal> {
        self.objects.get_or_init(|| self.plan.render(world.renderer)).as_deref().map_err(Refusal::clone)
    }

    pub fn find(&self, world: &World, wanted: &ObjectRef) -> Result<Option<&Object>, Refusal> {
        Ok(find(self.objects(world)?, wanted))
    }

    /// The fields of an object that differ from one render to the next.
    pub fn noise(
        &self,
        world: &World,
        object: &ObjectRef,
        fields: impl Fn(&Object) -> Fields,
    ) -> Result<BTreeSet<Path>, Refusal> {
        let read = |objects| find(objects, object).map(&fields).unwrap_or_default();
        Ok(read(self.objects(world)?).differences(&read(self.again(world)?)))
    }

    /// The objects that `other` adds, drops or renders differently, beyond noise.
    pub fn changes(&self, world: &World, other: &Render) -> Result<Vec<ObjectRef>, Refusal> {
        fn by_name(objects: &[Object]) -> BTreeMap<ObjectRef, &Object> {
            objects.iter().map(|object| (object.reference(), object)).collect()
        }
        let (ours, theirs) = (by_name(self.objects(world)?), by_name(other.objects(world)?));
        let mut changes = Vec::new();
        for name in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            let changed = match (ours.get(name), theirs.get(name)) {
                (Some(a), Some(b)) => a != b && !self.differences(world, other, name)?.is_empty(),
                // Hooks often have random names.
                _ => !by_name(self.again(world)?)
                    .keys()
                    .any(|again| again.kind == name.kind && !ours.contains_key(again)),
            };
            changes.extend(changed.then(|| name.clone()));
        }
        Ok(changes)
    }

    /// The fields of one object that `other` renders differently, beyond noise.
    pub fn differences(&self, world: &World, other: &Render, object: &ObjectRef) -> Result<BTreeSet<Path>, Refusal> {
        let whole = |object: &Object| Fields::of(object.value());
        let read = |render: &Render| Ok::<_, Refusal>(render.find(world, object)?.map(whole).unwrap_or_default());
        Ok(&read(self)?.differences(&read(other)?) - &self.noise(world, object, whole)?)
    }

    fn again(&self, world: &World) -> Result<&[Object], Refusal> {
        if !self.plan.may_vary() {
            return self.objects(world);
        }
        self.again.get_or_init(|| self.plan.render_again(world.renderer)).as_deref().map_err(Refusal::clone)
    }

    /// This render and all that it rests on, nearest first.
    pub fn lineage(self: &Rc<Self>) -> Vec<Rc<Render>> {
        let mut all = vec![self.clone()];
        let mut next = 0;
        while let Some(render) = all.get(next).cloned() {
            for source in render.parent.iter().chain(&render.sources) {
                if !all.iter().any(|known| Rc::ptr_eq(known, source)) {
                    all.push(source.clone());
                }
            }
            next += 1;
        }
        all
    }

    pub fn all_inputs(self: &Rc<Self>) -> Inputs {
        let mut inputs = Inputs::default();
        self.lineage().iter().for_each(|render| inputs.extend(&render.inputs));
        inputs
    }
}

/// A controller may put an object in another namespace than the render names, so a unique name is enough.
fn find<'a>(objects: &'a [Object], wanted: &ObjectRef) -> Option<&'a Object> {
    let named = |o: &&Object| o.name() == wanted.name && o.kind() == wanted.kind && o.group() == wanted.group;
    let named: Vec<_> = objects.iter().filter(named).collect();
    let exact = named.iter().rfind(|object| object.namespace() == wanted.namespace);
    exact.or(named.first().filter(|_| named.len() == 1)).copied()
}

pub struct Scene<'a> {
    pub world: World<'a>,
    pub overlay: Overlay,
    past: Option<Checkout>,
    /// The scene that this one varies. What git declares there, it must declare here.
    head: Option<&'a Scene<'a>>,
    follows_parents: bool,
    renders: RefCell<BTreeMap<ObjectRef, Result<Rc<Render>, Refusal>>>,
    under_way: RefCell<Vec<ObjectRef>>,
    variations: Cell<usize>,
}

impl<'a> Scene<'a> {
    /// Every branch at its head.
    pub fn head(world: World<'a>) -> Self {
        Self {
            world,
            overlay: Overlay::new(),
            past: None,
            head: None,
            follows_parents: true,
            renders: RefCell::default(),
            under_way: RefCell::default(),
            variations: Cell::new(0),
        }
    }

    /// The same, with every app's spec as the cluster has it.
    pub fn live(world: World<'a>) -> Self {
        Self { follows_parents: false, ..Self::head(world) }
    }

    pub fn with(&'a self, overlay: Overlay) -> Self {
        Self { overlay, ..self.variation() }
    }

    pub fn at(&'a self, past: Checkout) -> Self {
        Self { past: Some(past), ..self.variation() }
    }

    /// How many versions of git have been rendered, this one included.
    pub fn versions(&self) -> usize {
        self.variations.get() + 1
    }

    fn variation(&'a self) -> Self {
        self.variations.set(self.variations.get() + 1);
        Self { head: Some(self), follows_parents: self.follows_parents, ..Self::head(self.world) }
    }

    /// An app of the cluster, as git declares it.
    pub fn render(&self, live: &Object) -> Result<Rc<Render>, Refusal> {
        let reference = live.reference();
        if let Some(known) = self.renders.borrow().get(&reference) {
            return known.clone();
        }
        self.under_way.borrow_mut().push(reference.clone());
        let render = match self.declared(live) {
            Ok(Some((app, parent))) => self.plan(app, Some(parent), None),
            Ok(None) => self.plan(live.clone(), None, None),
            Err(cut) if self.head.is_none() => self.plan(live.clone(), None, Some(cut)),
            Err(refusal) => Err(refusal),
        };
        self.under_way.borrow_mut().pop();
        self.renders.borrow_mut().insert(reference, render.clone());
        render
    }

    /// An app exactly as given: one that `parent` rendered, that a file declares, or that stands for an overlay.
    pub fn render_as_given(&self, app: &Object, parent: Option<Rc<Render>>) -> Result<Rc<Render>, Refusal> {
        self.plan(app.clone(), parent, None)
    }

    /// Git's version of a live object, and the app that renders it. None if only the cluster holds it.
    pub fn declared(&self, live: &Object) -> Result<Option<(Object, Rc<Render>)>, Refusal> {
        if !self.follows_parents {
            return Ok(None);
        }
        let owner = match trace::owner(self.world.cluster, live, self.world.config) {
            Ok(Some(owner)) => owner,
            Err(refusal) if self.head.is_none() => return Err(refusal),
            _ => return Ok(None),
        };
        // Flux's first Kustomization declares itself, and the repository that it comes from.
        let circular = self.under_way.borrow().contains(&owner.reference());
        if circular || self.under_way.borrow().len() > MOST_PARENTS {
            return Ok(None);
        }
        if self.head.is_some_and(|head| !matches!(head.declared(live), Ok(Some(_)))) {
            return Ok(None);
        }
        let parent = self.render(&owner)?;
        match parent.find(&self.world, &live.reference())?.cloned() {
            Some(object) => Ok(Some((object, parent))),
            None if self.head.is_some() => Err(not_rendered(&owner, &live.reference())),
            None => Ok(None),
        }
    }

    fn plan(&self, app: Object, parent: Option<Rc<Render>>, cut: Option<Refusal>) -> Result<Rc<Render>, Refusal> {
        let (sources, lookups) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let lookup = |wanted: &ObjectRef| {
            // A generated ConfigMap's name follows its content, so the cluster may not have it yet.
            let beside = parent.as_ref().map(|parent| parent.objects(&self.world)).transpose()?;
            let beside = beside.and_then(|objects| objects.iter().rfind(|object| object.reference() == *wanted));
            let found = match (beside, self.world.cluster.get(wanted)) {
                (Some(object), _) => Some(object.clone()),
                (None, None) => None,
                (None, Some(live)) => match self.declared(live) {
                    Ok(Some((object, source))) => {
                        sources.borrow_mut().push(source);
                        Some(object)
                    }
                    Err(refusal) if self.head.is_some() => return Err(refusal),
                    _ => Some(live.clone()),
                },
            };
            lookups.borrow_mut().extend(found.clone());
            Ok(found)
        };
        let workspace = Workspace::new(self.world.git, &self.overlay, self.past.as_ref());
        let plan = trace::plan(
            &app,
            &trace::Context {
                workspace: &workspace,
                config: self.world.config,
                lookup: &lookup,
                cluster: self.world.cluster,
            },
        )?;
        Ok(Rc::new(Render {
            app,
            plan,
            inputs: workspace.into_inputs(),
            parent,
            sources: sources.into_inner(),
            lookups: lookups.into_inner(),
            cut,
            objects: OnceCell::new(),
            again: OnceCell::new(),
        }))
    }

    /// One of `render`'s files, as this scene has it.
    pub fn read(&self, render: &Render, file: &Place) -> Result<Option<Bytes>, Refusal> {
        match (self.overlay.get(file), render.inputs.checkouts.iter().find(|at| at.holds(file))) {
            (Some(edited), _) => Ok(edited.clone()),
            (None, Some(at)) => self.world.git.read(at, &file.path),
            (None, None) => Ok(None),
        }
    }

    /// Runs `read` with the context that `render` was planned in.
    pub fn in_context<T>(&self, render: &Render, read: impl FnOnce(&trace::Context) -> T) -> T {
        let workspace = Workspace::new(self.world.git, &self.overlay, self.past.as_ref());
        let lookup = |wanted: &ObjectRef| Ok(find(&render.lookups, wanted).cloned());
        read(&trace::Context {
            workspace: &workspace,
            config: self.world.config,
            lookup: &lookup,
            cluster: self.world.cluster,
        })
    }
}

pub fn not_rendered(app: &Object, object: &ObjectRef) -> Refusal {
    Refusal::new(
        Code::NotInGit,
        format!("{} does not render {} from git", code(app.reference()), code(object)),
        "Declare the workload in git, or delete it from the cluster.",
    )
}

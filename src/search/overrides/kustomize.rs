//! Overrides that Kustomize applies: images, generators and patches, in a kustomization or in the app's manifest.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Site;
use crate::model::{Image, ImageChange, Json, Kind, Object, Place, Refusal};
use crate::search::change::{Change, File, Operation};
use crate::yaml::{self, Step};

/// What does the shared edit's work.
#[derive(Default)]
struct Overrides {
    /// The running and the failed one.
    images: Vec<(String, String)>,
    generators: Vec<Value>,
    /// For all but the images.
    small_patches: Vec<Value>,
    whole_patches: Vec<Value>,
}

/// A mapping that takes `images` and `patches`.
struct Home<'a> {
    file: &'a Arc<File>,
    document: usize,
    path: Vec<Step>,
    content: &'a Value,
}

pub fn propose(
    site: &Site,
    kustomization: Option<&Place>,
    wanted: &dyn Fn(&Object) -> bool,
) -> Result<Vec<Vec<Change>>, Refusal> {
    let (app, mut attempts) = (&site.before.app, Vec::new());
    let text = kustomization.map(|place| site.head.read(site.before, place)).transpose()?.flatten();
    let content = yaml::documents(&text.unwrap_or_default()).unwrap_or_default().pop().unwrap_or_default();
    let found = Overrides::find(site, &content, wanted)?;
    if let Some(file) = kustomization.map(|place| site.own(site.before, place)).transpose()?.flatten() {
        let home = Home { file: &file, document: 0, path: Vec::new(), content: &content };
        let generators = home.append_all("configMapGenerator", &found.generators);
        attempts.extend(home.attempts(&found, Home::image).map(|rest| [generators.clone(), rest].concat()));
    }
    for (file, document) in site.manifests()? {
        if app.is(Kind::KUSTOMIZATION) {
            let home = Home { file: &file, document, path: yaml::keys(["spec"]), content: app.at("/spec") };
            attempts.extend(home.attempts(&found, Home::image));
        } else if app.is(Kind::APPLICATION) && kustomization.is_some() {
            let (path, source) = site.source();
            let path = [path, yaml::keys(["kustomize"])].concat();
            let home = Home { file: &file, document, path, content: &source["kustomize"] };
            attempts.extend(home.attempts(&found, Home::argo_image));
        }
    }
    Ok(attempts)
}

impl Overrides {
    fn find(site: &Site, kustomization: &Value, wanted: &dyn Fn(&Object) -> bool) -> Result<Self, Refusal> {
        // A kustomization's patches and generators run before its own prefix and suffix are added.
        let inner_name = |name: &str| {
            let name = name.strip_prefix(kustomization.text("/namePrefix").unwrap_or_default()).unwrap_or(name);
            name.strip_suffix(kustomization.text("/nameSuffix").unwrap_or_default()).unwrap_or(name).to_owned()
        };
        let world = &site.head.world;
        let (old_objects, new_objects) = (site.before.objects(world)?, site.after.objects(world)?);
        let (mut found, mut generated) = (Self::default(), Vec::new());
        for old in old_objects.iter().filter(|object| object.is(Kind::CONFIG_MAP) && !new_objects.contains(object)) {
            let stem = |object: &Object| object.name().rsplit_once('-').map(|(stem, _)| stem.to_owned());
            let successor =
                |new: &&Object| new.is(Kind::CONFIG_MAP) && new.name() != old.name() && stem(new) == stem(old);
            let Some((new, stem)) = new_objects.iter().find(successor).zip(stem(old)) else { continue };
            found.generators.push(generator(&inner_name(&stem), old.at("/data"), new.at("/data")));
            generated.push(new.name());
        }
        for old in old_objects.iter().filter(|object| wanted(object)) {
            let Some(new) = site.after.find(world, &old.reference())? else { continue };
            let [running, failed] = [new, old].map(|object| object.at(object.template_pointer()));
            let images = ImageChange::between(running, failed).into_iter();
            found.images.extend(images.filter_map(|change| change.running.zip(change.failed)));
            let operations = serde_json::to_value(json_patch::diff(old.value(), new.value())).unwrap_or_default();
            let operations =
                operations.items("").iter().filter(|op| !generated.iter().any(|name| op["value"] == *name));
            let (whole, is_image): (Vec<_>, _) =
                (operations.collect(), |op: &Value| op.text("/path").is_some_and(|p| p.ends_with("/image")));
            let patch = |operations: Vec<&Value>| {
                let target = json!({"kind": old.kind(), "name": inner_name(old.name())});
                (!operations.is_empty())
                    .then(|| json!({"target": target, "patch": yaml::to_string(&json!(operations))}))
            };
            found.small_patches.extend(patch(whole.iter().copied().filter(|op| !is_image(op)).collect()));
            found.whole_patches.extend(patch(whole));
        }
        Ok(found)
    }
}

fn generator(name: &str, old: &Value, new: &Value) -> Value {
    // A merge cannot take a key away.
    let loses = old.as_object().into_iter().flatten().any(|(key, _)| new[key].is_null());
    let literal = |(key, value): (&String, &Value)| match value.as_str().unwrap_or_default() {
        // Kustomize takes one pair of quotes off.
        text if text.starts_with(['"', '\'']) => format!("{key}=\"{text}\""),
        text => format!("{key}={text}"),
    };
    let data = new.as_object().into_iter().flatten().filter(|(key, value)| loses || old[key] != **value);
    let literals: Vec<_> = data.map(literal).collect();
    json!({"name": name, "behavior": if loses { "replace" } else { "merge" }, "literals": literals})
}

impl Home<'_> {
    fn attempts(&self, found: &Overrides, image: fn(&Self, Image, Image) -> Vec<Change>) -> [Vec<Change>; 2] {
        let images = found.images.iter();
        let images = images.flat_map(|(running, failed)| image(self, Image::parse(running), Image::parse(failed)));
        [
            images.chain(self.append_all("patches", &found.small_patches)).collect(),
            self.append_all("patches", &found.whole_patches),
        ]
    }

    fn append_all(&self, key: &str, values: &[Value]) -> Vec<Change> {
        let (document, path) = (self.document, [self.path.clone(), yaml::keys([key])].concat());
        let append = |value: &Value| Operation::Append { document, path: path.clone(), value: value.clone() };
        values.iter().map(|value| Change::new(self.file, append(value))).collect()
    }

    fn set_in_images(&self, index: usize, key: Option<&str>, value: Value) -> Change {
        let path = [self.path.clone(), yaml::keys(["images"]), vec![Step::Index(index)], yaml::keys(key)].concat();
        Change::new(self.file, Operation::Set { document: self.document, path, value })
    }

    /// Changes the entry for an image, or gives it one.
    fn image(&self, running: Image, failed: Image) -> Vec<Change> {
        let parts = [
            ("newName", Some(running.name).filter(|name| *name != failed.name)),
            ("newTag", running.tag),
            ("digest", running.digest),
        ];
        let parts = parts.into_iter().filter_map(|(key, value)| Some((key, Value::from(value?))));
        let names_it = |entry: &Value| entry.text("/newName").or(entry.text("/name")) == Some(failed.name);
        match self.content.items("/images").iter().position(names_it) {
            Some(index) => parts.map(|(key, value)| self.set_in_images(index, Some(key), value)).collect(),
            None => self.append_all("images", &[[("name", failed.name.into())].into_iter().chain(parts).collect()]),
        }
    }

    /// Argo CD writes each entry as `kustomize edit set image` takes it.
    fn argo_image(&self, running: Image, failed: Image) -> Vec<Change> {
        let entry =
            if running.name == failed.name { running.to_string() } else { format!("{}={running}", failed.name) };
        self.append_all("images", &[entry.into()])
    }
}

//! An object as a flat set of fields, with list items named rather than numbered.
//!
//! Naming them keeps one added variable from looking like a change to every variable after it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde_json::Value;

use super::canonical;
use crate::model::Image;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Segment {
    Key(String),
    Item(String),
    /// The order of a list's items.
    Order,
    /// The name, tag or digest of an image.
    Part(&'static str),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub Vec<Segment>);

impl Path {
    pub fn starts_with(&self, keys: &[&str]) -> bool {
        keys.len() <= self.0.len() && keys.iter().zip(&self.0).all(|(key, s)| matches!(s, Segment::Key(k) if k == key))
    }

    /// The path of the image that this is a part of.
    pub fn image(&self) -> Option<Path> {
        matches!(self.0.last(), Some(Segment::Part(_))).then(|| Path(self.0[..self.0.len() - 1].to_vec()))
    }

    pub fn is_image_name(&self) -> bool {
        self.0.last() == Some(&Segment::Part("name"))
    }

    /// The name of the innermost list item on the path.
    pub fn item(&self) -> Option<&str> {
        self.0.iter().rev().find_map(|segment| match segment {
            Segment::Item(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|segment| match segment {
            Segment::Key(key) => Some(key.as_str()),
            _ => None,
        })
    }

    /// Of a workload: in its spec, but not in its pod template.
    pub fn is_beside_the_pods(&self) -> bool {
        !self.starts_with(&["spec", "template"]) && !self.starts_with(&["metadata"])
    }

    pub fn is_order(&self) -> bool {
        self.0.last() == Some(&Segment::Order)
    }

    fn then(&self, segment: Segment) -> Path {
        Path(self.0.iter().cloned().chain([segment]).collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, segment)| match segment {
            Segment::Key(key) if index == 0 => f.write_str(key),
            Segment::Key(key) => write!(f, ".{key}"),
            Segment::Item(name) => write!(f, "[{name}]"),
            Segment::Order => f.write_str(" (order)"),
            Segment::Part(part) => write!(f, " ({part})"),
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fields(BTreeMap<Path, Value>);

impl Fields {
    pub fn of(value: &Value) -> Self {
        let mut fields = Self::default();
        fields.add(Path::default(), value);
        fields
    }

    pub fn of_template(template: &Value) -> Self {
        Self::of(&canonical(template))
    }

    pub fn get(&self, path: &Path) -> Option<&Value> {
        self.0.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Value)> {
        self.0.iter()
    }

    /// A field as people write it. An image is put together again.
    pub fn text(&self, path: &Path) -> Option<String> {
        let part = |part| self.get(&path.then(Segment::Part(part))).and_then(Value::as_str);
        match (part("name"), self.get(path)) {
            (Some(name), _) => Some(Image { name, tag: part("tag"), digest: part("digest") }.to_string()),
            (None, value) => value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)),
        }
    }

    /// Each container's image.
    pub fn images(&self) -> impl Iterator<Item = (Path, String)> {
        let places = self.0.keys().filter(|path| path.is_image_name()).filter_map(Path::image);
        places.filter_map(|place| Some((place.clone(), self.text(&place)?)))
    }

    /// Whether a pod template reads a ConfigMap or a Secret of this name.
    pub fn reads_config(&self, name: &str) -> bool {
        let is_reference =
            |path: &Path| path.keys().any(|key| key.starts_with("configMap") || key.starts_with("secret"));
        self.iter().any(|(path, value)| value == name && path.starts_with(&["spec"]) && is_reference(path))
    }

    pub fn set(&mut self, path: &Path, value: &Value) {
        self.0.insert(path.clone(), value.clone());
    }

    pub fn set_image(&mut self, place: &Path, image: &str) {
        self.0.retain(|path, _| path.image().as_ref() != Some(place));
        self.add(place.clone(), &image.into());
    }

    pub fn lists(&self) -> impl Iterator<Item = Path> {
        self.0.keys().filter(|path| path.is_order()).map(|path| Path(path.0[..path.0.len() - 1].to_vec()))
    }

    fn names(&self, list: &Path) -> Vec<&str> {
        let names = self.get(&list.then(Segment::Order)).and_then(Value::as_array);
        names.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    /// Whether some of a list's items have no name but their position.
    pub fn has_numbered_items(&self, list: &Path) -> bool {
        let is_numbered = |name: &&str| name.contains(" #") || *name == "0";
        self.names(list).iter().any(is_numbered)
    }

    /// Each item of a list as the values that it holds.
    pub fn contents(&self, list: &Path) -> Vec<String> {
        let content = |name: &str| {
            let item = list.then(Segment::Item(name.into()));
            let leaves = self.0.range(item.clone()..).take_while(|(path, _)| path.0.starts_with(&item.0));
            let values = leaves.filter(|(path, _)| !path.is_order()).filter_map(|(path, _)| self.text(path));
            let content = values.collect::<Vec<_>>().join(" ");
            // A bare argument means nothing without its flag.
            match name.split_once(" #").filter(|(flag, _)| flag.starts_with('-') && !content.starts_with('-')) {
                Some((flag, _)) => format!("{flag} {content}"),
                None => content,
            }
        };
        self.names(list).into_iter().map(content).collect()
    }

    /// Names a list's items by what they hold, so that they keep their names wherever they stand.
    pub fn name_by_content(&mut self, list: &Path) {
        let contents = self.contents(list);
        let numbered =
            |(at, content): (usize, &String)| match contents[..at].iter().filter(|earlier| *earlier == content).count()
            {
                0 => content.clone(),
                earlier => format!("{content} #{}", earlier + 1),
            };
        let new: Vec<_> = contents.iter().enumerate().map(numbered).collect();
        let renamed: HashMap<_, _> = self.names(list).into_iter().map(str::to_owned).zip(new.clone()).collect();
        let rename = |(mut path, value): (Path, Value)| {
            let is_inside = path.0.starts_with(&list.0);
            match path.0.get_mut(list.0.len()).filter(|_| is_inside) {
                Some(Segment::Item(name)) => *name = renamed.get(name).unwrap_or(name).clone(),
                Some(Segment::Order) => return (path, new.clone().into()),
                _ => {}
            }
            (path, value)
        };
        self.0 = std::mem::take(&mut self.0).into_iter().map(rename).collect();
    }

    /// Whether both have the same value at `path`. Two orders agree when the items that they share do.
    pub fn agrees(&self, other: &Fields, path: &Path) -> bool {
        match (self.get(path), other.get(path)) {
            (Some(Value::Array(ours)), Some(Value::Array(theirs))) if path.is_order() && ours != theirs => {
                ours.iter().filter(|name| theirs.contains(name)).eq(theirs.iter().filter(|name| ours.contains(name)))
            }
            (ours, theirs) => ours == theirs || path.is_order(),
        }
    }

    pub fn differences(&self, other: &Fields) -> BTreeSet<Path> {
        self.0.keys().chain(other.0.keys()).filter(|path| !self.agrees(other, path)).cloned().collect()
    }

    fn add(&mut self, path: Path, value: &Value) {
        match value {
            Value::Object(map) if !map.is_empty() => {
                map.iter().for_each(|(key, value)| self.add(path.then(Segment::Key(key.clone())), value));
            }
            Value::Array(items) if !items.is_empty() => {
                let names = item_names(items);
                names.iter().zip(items).for_each(|(name, item)| self.add(path.then(Segment::Item(name.clone())), item));
                self.0.insert(path.then(Segment::Order), names.into());
            }
            Value::String(reference) if is_container_image(&path) => {
                let image = Image::parse(reference);
                for (part, text) in [("name", Some(image.name)), ("tag", image.tag), ("digest", image.digest)] {
                    self.0.extend(text.map(|text| (path.then(Segment::Part(part)), text.into())));
                }
            }
            Value::Object(_) | Value::Null if path.0.is_empty() => {}
            _ => _ = self.0.insert(path, value.clone()),
        }
    }
}

fn is_container_image(path: &Path) -> bool {
    matches!(path.0.as_slice(), [.., Segment::Key(list), Segment::Item(_), Segment::Key(key)]
        if key == "image" && (list == "containers" || list == "initContainers"))
}

fn item_names(items: &[Value]) -> Vec<String> {
    const NAMES: [&str; 7] = ["mountPath", "name", "containerPort", "key", "topologyKey", "ip", "path"];
    let mut seen = HashMap::new();
    let mut flag = String::new();
    let name = |item: &Value| {
        let name = match item {
            // An argument goes by its flag, and a bare word by the flag before it.
            Value::String(word) if word.starts_with('-') => {
                flag = word.split('=').next().unwrap_or(word).to_owned();
                flag.clone()
            }
            _ => match NAMES.iter().find_map(|key| item.get(key)) {
                Some(Value::String(name)) => name.clone(),
                Some(other) => other.to_string(),
                None => flag.clone(),
            },
        };
        let count: &mut usize = seen.entry(name.clone()).or_default();
        *count += 1;
        match (name.is_empty(), *count) {
            (true, count) => (count - 1).to_string(),
            (false, 1) => name,
            (false, count) => format!("{name} #{count}"),
        }
    };
    items.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differences(ours: Value, theirs: Value) -> Vec<String> {
        Fields::of(&ours).differences(&Fields::of(&theirs)).iter().map(Path::to_string).collect()
    }

    #[test]
    fn an_added_item_leaves_its_neighbours_alone() {
        let (a, b) = (json!({"name": "A"}), json!({"name": "B"}));
        assert_eq!(differences(json!({"env": [b]}), json!({"env": [a, b]})), ["env[A].name"]);
        assert_eq!(differences(json!(["--b", "1"]), json!(["--a=1", "--b", "2"])), ["[--a]", "[--b #2]"]);
    }

    #[test]
    fn a_new_order_is_a_difference() {
        let (a, b) = (json!({"name": "A"}), json!({"name": "B"}));
        assert_eq!(differences(json!({"env": [b, a]}), json!({"env": [a, b]})), ["env (order)"]);
    }

    #[test]
    fn an_image_differs_part_by_part() {
        let pod = |image| json!({"containers": [{"name": "cart", "image": image}]});
        assert_eq!(differences(pod("r:80/cart:1"), pod("r:80/cart:2")), ["containers[cart].image (tag)"]);
    }
}

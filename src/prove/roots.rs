//! What an app's spec says about the files that it reads, without reading any.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{Checkout, Json, Kind, Object, Objects, RepoUrl, file_name, join, parent};

/// What an app's spec names, each cut before its first wildcard or variable.
pub struct Roots {
    pub directories: BTreeSet<String>,
    /// Value files and the like.
    pub extras: BTreeSet<String>,
}

impl Roots {
    pub fn of(app: &Object) -> Self {
        let mut roots = Self { directories: BTreeSet::new(), extras: BTreeSet::new() };
        let spec = &app.value()["spec"];
        if app.is(Kind::KUSTOMIZATION) {
            roots.add(Some(spec["path"].as_str().unwrap_or_default()), spec, None);
        } else if app.is(Kind::HELM_RELEASE) {
            let chart = &spec["chart"]["spec"];
            roots.add(chart["chart"].as_str(), chart, Some(""));
        } else {
            argo_sources(spec).for_each(|source| roots.add(source["path"].as_str(), source, None));
            let generated = strings(&spec["generators"], &|key| key == "path");
            generated.into_iter().for_each(|path| roots.add(Some(path), &Value::Null, None));
        }
        roots
    }

    /// Extra files start at `start`, or else in the source's directory.
    fn add(&mut self, directory: Option<&str>, source: &Value, start: Option<&str>) {
        fn fixed(path: &str) -> &str {
            path.find(['*', '?', '[', '{', '$']).map_or(path, |wild| parent(&path[..wild]))
        }
        let directory = directory.and_then(|path| join("", fixed(path)).ok());
        for file in strings(source, &|key| matches!(key, "valueFiles" | "valuesFiles" | "components" | "libs")) {
            let path = match file.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
                Some((_, from_root)) => join("", fixed(from_root)),
                None => join(start.or(directory.as_deref()).unwrap_or_default(), fixed(file)),
            };
            // A chart reads its own values whether they are listed or not.
            let is_default =
                |path: &String| file_name(path) == "values.yaml" && Some(parent(path)) == directory.as_deref();
            self.extras.extend(path.ok().filter(|path| !is_default(path)));
        }
        self.directories.extend(directory);
    }

    pub fn all(self) -> impl Iterator<Item = String> {
        self.directories.into_iter().chain(self.extras)
    }
}

/// Those of an Application, or of an ApplicationSet's template.
fn argo_sources(spec: &Value) -> impl Iterator<Item = &Value> {
    let sources = [spec, &spec["template"]["spec"]].into_iter().flat_map(|spec| {
        spec["sources"].as_array().into_iter().flatten().chain([&spec["source"], &spec["sourceHydrator"]["drySource"]])
    });
    sources.filter(|source| source.is_object())
}

/// Whether the app may follow this branch. Planning one that does not would fetch what nobody needs.
pub fn may_follow(app: &Object, at: &Checkout, cluster: &Objects) -> bool {
    let is_variable = |text: &str| text.contains(['{', '$']);
    let follows = |url: Option<&str>, revision: Option<&str>| {
        let branch = revision.map(|revision| revision.trim_start_matches("refs/heads/"));
        url.is_some_and(|url| is_variable(url) || RepoUrl::parse(url).is_some_and(|url| url == at.repo))
            && branch.is_none_or(|name| name == "HEAD" || is_variable(name) || at.branch.as_deref() == Some(name))
    };
    let spec = &app.value()["spec"];
    let Some(source) = [&spec["sourceRef"], spec.at("/chart/spec/sourceRef")].into_iter().find(|s| s.is_object())
    else {
        return argo_sources(spec).any(|source| follows(source.text("/repoURL"), source.text("/targetRevision")))
            || strings(&spec["generators"], &|key| key == "repoURL").into_iter().any(|url| follows(Some(url), None));
    };
    let namespace = source.text("/namespace").unwrap_or(app.namespace());
    let known = source.text("/name").and_then(|name| cluster.find(Kind::GIT_REPOSITORY, namespace, name));
    source["kind"] == "GitRepository"
        && known.is_none_or(|known| {
            let names = ["commit", "name", "semver", "tag", "branch"].iter();
            follows(known.text("/spec/url"), names.filter_map(|key| known.at("/spec/ref")[key].as_str()).next())
        })
}

/// The strings under `value` whose nearest key passes.
pub fn strings<'a>(value: &'a Value, key: &dyn Fn(&str) -> bool) -> Vec<&'a str> {
    fn collect<'a>(value: &'a Value, wanted: bool, key: &dyn Fn(&str) -> bool, found: &mut Vec<&'a str>) {
        match value {
            Value::String(text) if wanted => found.push(text),
            Value::Array(items) => items.iter().for_each(|item| collect(item, wanted, key, found)),
            Value::Object(map) => map.iter().for_each(|(name, value)| collect(value, key(name), key, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    collect(value, false, key, &mut found);
    found
}

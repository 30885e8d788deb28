//! What trueup knows about a kind of object. The built-in rules are in `config/kinds.yaml`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Fields are keys joined by dots, which pass through lists.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KindRule {
    /// The kinds that the rule is for. Empty means all.
    pub kinds: Vec<String>,
    /// What taking one back can endanger.
    pub class: Option<KindClass>,
    /// By kind, the ends of the fields that name an object which this one uses.
    pub uses: BTreeMap<String, Vec<String>>,
    /// By kind, the fields that name an object which this one makes. The first that is set counts.
    pub makes: BTreeMap<String, Vec<String>>,
    /// The fields that list the keys of what it makes.
    pub keys: Vec<String>,
    /// Fields with which it makes keys that it does not list.
    pub other_keys: Vec<String>,
    /// Selectors with other names that narrow the pods of a Service, each with the field that names the Service.
    pub narrows: BTreeMap<String, String>,
    /// Ports of other pods than its own, each with the selector in the same list item that finds those pods.
    pub calls: BTreeMap<String, String>,
    /// Replica counts and their bounds, which stay.
    pub counts: Vec<String>,
    /// Fields whose names, selectors and ports do not lead to the app's pods or objects.
    pub ignore: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KindClass {
    /// A secret or its source, which may have been revoked on purpose.
    Credential,
    /// A grant, which goes back with the account that it names.
    Permission,
    /// Stored data. It stays, and comes back only if the release deleted it.
    Storage,
    /// The definition of a kind. It stays, and always comes back if the release deleted it.
    Definition,
}

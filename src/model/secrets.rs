//! The values of an app's Secrets, kept only to leave them out of what trueup writes.

use std::collections::BTreeSet;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Json, Object};

pub const HIDDEN: &str = "(hidden)";
/// Hiding every `1` or `true` would garble the rest, and give the value away.
const SHORTEST: usize = 5;

#[derive(Clone, Default, PartialEq)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn learn<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) {
        for secret in objects.into_iter().filter(|object| object.kind() == "Secret") {
            let values = ["/data", "/stringData"].into_iter().filter_map(|side| secret.at(side).as_object());
            for value in values.flat_map(|data| data.values()).filter_map(|value| value.as_str()) {
                let decoded = BASE64_STANDARD.decode(value.replace('\n', "")).unwrap_or_default();
                let decoded = String::from_utf8(decoded).unwrap_or_default();
                let lines = value.lines().chain(decoded.lines()).map(str::trim);
                self.0.extend(lines.filter(|line| line.len() >= SHORTEST).map(str::to_owned));
            }
        }
    }

    /// Stops hiding what the pod template shows to everyone anyway, such as the version.
    pub fn except(&mut self, public: &str) {
        self.0.retain(|secret| !public.contains(secret));
    }

    pub fn hide(&self, text: &str) -> String {
        // In reverse, a value comes before those that it starts with.
        self.0.iter().rev().fold(text.into(), |text, secret| text.replace(secret, HIDDEN))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

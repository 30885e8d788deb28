//! Finding and proving the edit, through `trueup plan --write` and the real helm and kustomize.

mod automation;
mod editing;
mod environments;
pub mod flux;
mod generated;
mod history;
mod later;
mod links;
mod needs;
mod parents;
pub mod story;

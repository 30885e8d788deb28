//! Finding and proving the edit, through `trueup plan --write` and the real helm and kustomize.

mod automation;
mod editing;
mod environments;
pub mod flux;
mod generated;
mod history;
mod jsonnet;
mod later;
mod links;
mod needs;
mod parents;
mod pipelines;
mod renders;
pub mod story;

//! The words that every other module shares.

mod basis;
mod cause;
mod command;
mod failure;
mod image;
mod kind;
mod names;
mod object;
mod objects;
mod refusal;
mod repo;
mod repo_url;
mod revert;
mod rollback;
mod secrets;
mod submodule;
pub mod text;
mod warning;
mod workspace;

pub use basis::*;
pub use cause::*;
pub use command::*;
pub use failure::*;
pub use image::*;
pub use kind::*;
pub use object::*;
pub use objects::*;
pub use refusal::*;
pub use repo::*;
pub use repo_url::*;
pub use revert::*;
pub use rollback::*;
pub use secrets::*;
pub use submodule::*;
pub use warning::*;
pub use workspace::*;

//! trueup has no library, so its parsers are compiled here from their own files.

#[path = "../../src/detect/condition.rs"]
pub mod condition;
#[path = "../../src/yaml/mod.rs"]
pub mod yaml;

#[path = "../../src/config"]
pub mod config {
    pub mod spellings;
}

#[path = "../../src/model"]
pub mod model {
    mod image;
    mod kind;
    mod object;
    mod repo_url;

    pub use image::*;
    pub use kind::*;
    pub use object::*;
    pub use repo_url::*;
}

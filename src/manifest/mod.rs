//! Compares Kubernetes objects field by field.

mod defaults;
mod fields;
mod quantity;

pub use defaults::{canonical, is_known_field};
pub use fields::{Fields, Path, Segment};
pub use quantity::thousandths;

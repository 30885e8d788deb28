//! One pass: read, ask the core, act.

pub mod retry;

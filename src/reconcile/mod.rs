//! One pass: read, ask the core, act.

//! Wait, skip, retry or revert.

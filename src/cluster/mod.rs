//! A live cluster or a snapshot of one.

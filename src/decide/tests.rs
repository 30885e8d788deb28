//! Decisions, one reading at a time.

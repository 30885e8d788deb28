//! Finding and proving the edit.

//! Checks an edit by rendering it.

//! Each trap in what the controllers leave behind.

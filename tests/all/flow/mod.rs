//! The commands, and a pull request's life.

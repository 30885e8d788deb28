//! Finds rollbacks in what a cluster holds.

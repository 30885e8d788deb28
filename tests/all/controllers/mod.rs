//! Snapshots, retries and the real controllers.

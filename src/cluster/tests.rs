//! Snapshots as people save them, and a real API server.

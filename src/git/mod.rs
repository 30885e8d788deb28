//! Fetching, reading and pushing repositories.

//! Real servers on loopback, and the GitHub fake. Unit tests and end-to-end tests each use a part.
#![allow(dead_code, clippy::unwrap_used)]

pub mod chat;
pub mod cluster;
pub mod forge;
pub mod repo;
pub mod tls;
pub mod tools;
pub mod web;

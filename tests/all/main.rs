//! End-to-end tests of the trueup program, in one binary because linking is slow.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod controllers;
mod delivery;
mod flow;
mod input;
mod layouts;
mod manual;
mod serve;
mod sources;
mod storm;

//! trueup turns an automatic rollback into a revert pull request that it has proved by rendering.

// Entry
mod cli;
mod serve;

// Flow
mod reconcile;

// Edge
mod apps;
mod backoff;
mod cluster;
mod courier;
mod forge;
mod git;
mod leftovers;
mod process;
mod release;
mod render;

// Core
mod decide;
mod detect;
mod history;
mod lifecycle;
mod notify;
mod prove;
mod relapse;
mod report;
mod search;
mod trace;
mod triage;

// Base
mod config;
mod jsonnet;
mod manifest;
mod model;
mod yaml;

#[cfg(test)]
mod compatibility;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

fn main() -> std::process::ExitCode {
    cli::main()
}

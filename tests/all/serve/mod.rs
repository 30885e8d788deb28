//! `trueup serve` and `trueup app create`.

mod app;
pub mod benchmarks;
mod check;
mod commands;
mod forges;
mod queues;
mod replicas;
pub mod stage;
mod telling;
mod watching;
mod webhooks;

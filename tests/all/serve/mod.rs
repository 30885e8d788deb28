//! `trueup serve` and `trueup app create`.

mod benchmarks;
mod stage;
mod watching;

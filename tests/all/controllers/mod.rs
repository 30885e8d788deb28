//! Whole incidents with the real Argo Rollouts and Flagger controllers, where a variable names the program.

mod flagger;
mod rollouts;
mod stage;

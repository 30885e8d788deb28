//! Whole incidents with the real kube-controller-manager, and with Argo Rollouts and Flagger where a variable names
//! the program.

mod flagger;
mod kubernetes;
mod rollouts;
mod stage;

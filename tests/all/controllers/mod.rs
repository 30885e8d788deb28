//! Whole incidents with the real kube-controller-manager, and with Argo CD, Flux, Argo Rollouts and Flagger where a
//! variable names the program.

mod argocd;
mod flagger;
mod flux;
mod gitops;
mod kubernetes;
mod nodes;
mod rollouts;
mod stage;

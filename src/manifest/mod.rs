//! Compares Kubernetes objects.

//! Reads YAML as Kubernetes does, and edits it byte for byte.

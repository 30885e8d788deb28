//! A real Gitea, and a GitHub fake that serves real git.

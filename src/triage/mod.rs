//! Whether a failed analysis looks flaky.

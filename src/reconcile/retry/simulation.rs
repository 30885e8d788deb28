//! Seeded interleavings of the retry protocol.

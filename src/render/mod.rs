//! Runs the real render tools in a scratch copy.

//! Child processes, with deadlines.

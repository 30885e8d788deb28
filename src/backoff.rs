//! One retry policy for trueup's own calls.

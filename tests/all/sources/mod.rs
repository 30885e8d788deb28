//! Remote charts, second repositories and confined renders.

//! Each row of the table of verdicts.

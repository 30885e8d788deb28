//! From a live object to the files that declare it.

//! Finds the smallest edit that makes git render what is running.

//! The program as its users run it: commands, output and the life of a pull request.

mod commands;

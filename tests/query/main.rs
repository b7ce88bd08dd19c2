//! Queries, through HTTP and the command line.

mod command_line;
mod cost;
mod counters;
mod exports;
mod fill;
mod fleet;
mod large_hours;
mod model;
mod rollups;
#[path = "../support/mod.rs"]
mod support;

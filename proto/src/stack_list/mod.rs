//! The lists of stacks that bpftrace, bcc's tools and DTrace print. Each entry has a line for each
//! frame, leaf first, and then a number.

mod bpftrace;
mod entry;
mod frames;
mod indented;
mod reader;

pub use reader::{open, recognizes};

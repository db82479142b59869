//! Small BPF programs, assembled here so that building needs no compiler for them. They need
//! privilege and a recent kernel, and a recording can do without each.

mod assembler;
mod kernel_names;

pub use kernel_names::KernelNames;

//! Small BPF programs, assembled here so that building needs no compiler for them. They need
//! privilege and a recent kernel, and a recording works without any of them.

mod assembler;
mod btf;
mod copy_program;
mod deep_copy;
mod kernel_names;
mod obstacle;
mod python;
mod skipped_ranges;
mod usercopy;

pub use deep_copy::{DeepCopy, DeepCopyStats};
pub use kernel_names::KernelNames;
pub use obstacle::Obstacle;
pub use python::ProgramKey;

//! Small BPF programs, assembled here so that building needs no compiler for them. They need
//! privilege and a recent kernel, and a recording can do without each.

mod assembler;
mod btf;
mod copy_program;
mod deep_copy;
mod hollows;
mod kernel_names;
mod usercopy;

pub use deep_copy::{DeepCopy, DeepCopyStats, LoadError};
pub use kernel_names::KernelNames;
pub use usercopy::deadlock_risk;

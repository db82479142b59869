//! The profiles of Apple's tools.

pub mod deep_copy;
pub mod sample;
pub mod xctrace;

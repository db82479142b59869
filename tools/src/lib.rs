//! Record a CPU profile, or open one of any format; walk its samples; and save it in any format.
//!
//! On Linux and Android, `Recorder` records this process or another around a piece of code. On every
//! system, [`Profile`] opens a file:
//!
//! ```
//! use ringtap::Profile;
//!
//! # let directory = tempfile::tempdir()?;
//! # std::env::set_current_dir(&directory)?;
//! # std::fs::write("cpu.folded", "main;parse 3\nmain;render;draw 7\n")?;
//! let profile = Profile::open("cpu.folded")?;
//! let mut in_draw = 0;
//! for sample in profile.samples() {
//!     let sample = sample?;
//!     if sample.frames().any(|frame| frame.function() == Some("draw")) {
//!         in_draw += sample.count();
//!     }
//! }
//! assert_eq!(in_draw, 7);
//!
//! profile.save("cpu.svg")?;
//! # assert!(std::fs::read_to_string("cpu.svg")?.contains("render"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library prints nothing: see [`Profile::warnings`]. Reading and saving install no signal
//! handler, and use the network only if [`OpenOptions::debuginfod`] names a server.

#![forbid(unsafe_code)]

mod error;
mod profile;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod recording;
mod sample;
mod warnings;

pub use error::{Error, Result};
pub use profile::{OpenOptions, Profile, Samples};
#[cfg(any(target_os = "linux", target_os = "android"))]
pub use recording::{Recorder, Recording};
pub use sample::{Frame, Sample};

//! The names of Java and Kotlin methods, whichever recorder has found them.

mod art_frames;
mod names;
mod proguard;
mod retrace;

pub use self::art_frames::hide_art_frames;
pub use self::names::{
    DEDUPED, DEX_PC, interpreted_address, is_method, is_trampoline, short_name, source_path,
};
pub use self::proguard::Proguard;
pub use self::retrace::Retracer;

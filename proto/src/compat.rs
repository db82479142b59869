//! Deprecated names from the first release. Nothing else in this crate uses them.

use crate::Synthesizer;

/// The earlier name of [`Synthesizer`].
#[deprecated = "renamed to `Synthesizer`"]
pub type Inventor = Synthesizer;

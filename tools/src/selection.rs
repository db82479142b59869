//! Which samples of a profile are wanted.

use clap::Args;

#[derive(Args, Clone, Default)]
pub struct Selection {}

impl Selection {
    pub fn keeps_all(&self) -> bool {
        true
    }
}

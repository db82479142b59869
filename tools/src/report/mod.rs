//! `ringtap report`.

use anyhow::{Result, bail};
use clap::Args;

use crate::input::Inputs;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(_arguments: &Arguments) -> Result<()> {
    bail!("not written yet")
}

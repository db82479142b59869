//! `ringtap completions` and `ringtap man`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

pub fn completions(mut command: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new(); // the generator panics if it cannot write
    clap_complete::generate(shell, &mut command, "ringtap", &mut script);
    std::io::stdout().write_all(&script).context("cannot write the completions")
}

pub fn pages(command: Command, directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(with_examples_last(command), directory))
        .with_context(|| format!("cannot write the man pages into {directory:?}"))
}

/// Moves the examples after the options, because clap_mangen leaves out `before_help`.
fn with_examples_last(command: Command) -> Command {
    let examples = command.get_before_help().cloned();
    command
        .after_help(clap::builder::Resettable::from(examples))
        .mut_subcommands(with_examples_last)
}

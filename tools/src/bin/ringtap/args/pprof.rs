//! The options for pprof outputs. All but `--per-process` are instrumentsToPprof's.

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::Result;
use clap::Args;
use ringtap_profile::PprofOptions;
use ringtap_profile::output::{Destination, OutputFormat};

use crate::error::usage;
use crate::terminal;

#[derive(Args)]
#[command(
    next_help_heading = "pprof (stacks from Apple's tools begin with their process and thread)"
)]
pub struct PprofArgs {
    /// Write a file for each process, as NAME.PID.pb.gz
    #[arg(long)]
    per_process: bool,
    /// Leave out the frame of the process
    #[arg(long)]
    exclude_process_from_stack: bool,
    /// Leave out the frame of the thread
    #[arg(long)]
    exclude_threads_from_stack: bool,
    /// Leave the pid and the tid out of those frames
    #[arg(long)]
    exclude_ids: bool,
    /// Add [TAG] to the frame of a process, and give any input those frames; repeatable
    #[arg(long = "pidTag", alias = "pid-tag", value_name = "PID:TAG", value_parser = pid_tag)]
    tags: Vec<(u32, String)>,
}

fn pid_tag(text: &str) -> Result<(u32, String), &'static str> {
    let parsed = text.split_once(':').and_then(|(pid, tag)| Some((pid.parse().ok()?, tag.into())));
    parsed.ok_or("write a process id, a colon and a text, as in 123:browser")
}

/// Adds a dash to instrumentsToPprof's long options, which it also takes with only one. clap would
/// read `-output` as `-o utput`.
pub fn with_two_dashes(word: OsString) -> OsString {
    let text = word.to_str().unwrap_or_default();
    let name = text.split('=').next().unwrap_or_default();
    if ["-output", "-format", "-pidTag"].contains(&name) || name.starts_with("-exclude-") {
        format!("-{text}").into()
    } else {
        word
    }
}

impl PprofArgs {
    /// Fails if the options do not fit `outputs`, or each other.
    pub fn options(&self, outputs: &[Destination]) -> Result<PprofOptions> {
        let given = [
            ("--per-process", self.per_process),
            ("--exclude-process-from-stack", self.exclude_process_from_stack),
            ("--exclude-threads-from-stack", self.exclude_threads_from_stack),
            ("--exclude-ids", self.exclude_ids),
            ("--pidTag", !self.tags.is_empty()),
        ];
        let pprof_outputs: Vec<_> =
            outputs.iter().filter(|it| it.format == OutputFormat::Pprof).collect();
        if let Some((option, _)) = given.iter().find(|it| it.1)
            && pprof_outputs.is_empty()
        {
            return usage(format!("{option} is for pprof outputs; add -o NAME.pb.gz"));
        }
        if self.per_process && pprof_outputs.iter().any(|it| it.is_stream()) {
            return usage("--per-process writes several files, so -o must name a plain file");
        }
        let mut pids = BTreeSet::new();
        if let Some((pid, _)) = self.tags.iter().find(|it| !pids.insert(it.0)) {
            return usage(format!("--pidTag names process {pid} twice; give it one tag"));
        }
        if self.exclude_process_from_stack && !self.tags.is_empty() {
            terminal::warn("--pidTag has no effect with --exclude-process-from-stack");
        }
        let mut options = PprofOptions::default();
        options.per_process = self.per_process;
        options.exclude_process = self.exclude_process_from_stack;
        options.exclude_thread = self.exclude_threads_from_stack;
        options.exclude_ids = self.exclude_ids;
        options.tags = self.tags.clone();
        Ok(options)
    }
}

//! The options for pprof outputs. All but `--per-process` are instrumentsToPprof's.

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::Args;
use ringtap_proto::pprof::Roots;

use crate::input::{Input, InputFormat};
use crate::output::{Destination, Format};
use crate::{Usage, terminal};

#[derive(Args, Clone, Default)]
#[command(
    next_help_heading = "pprof (stacks from Apple's tools begin with their process and thread)"
)]
pub struct PprofOptions {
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

/// instrumentsToPprof also takes its options with one dash, and `-output` would be `-o utput` here.
pub fn with_two_dashes(word: OsString) -> OsString {
    let text = word.to_str().unwrap_or_default();
    let name = text.split('=').next().unwrap_or_default();
    if ["-output", "-format", "-pidTag"].contains(&name) || name.starts_with("-exclude-") {
        format!("-{text}").into()
    } else {
        word
    }
}

impl PprofOptions {
    pub fn check(&self, outputs: &[Destination]) -> Result<(), Usage> {
        let given = [
            ("--per-process", self.per_process),
            ("--exclude-process-from-stack", self.exclude_process_from_stack),
            ("--exclude-threads-from-stack", self.exclude_threads_from_stack),
            ("--exclude-ids", self.exclude_ids),
            ("--pidTag", !self.tags.is_empty()),
        ];
        let mut pids = BTreeSet::new();
        if let Some((option, _)) = given.iter().find(|it| it.1)
            && outputs.iter().all(|it| it.format != Format::Pprof)
        {
            return Err(Usage(format!("{option} is for pprof outputs; add -o NAME.pb.gz")));
        } else if outputs.iter().any(|it| self.splits(it.format) && it.is_stream()) {
            let cause = "--per-process writes several files, so -o must name a plain file";
            return Err(Usage(cause.to_owned()));
        } else if let Some((pid, _)) = self.tags.iter().find(|it| !pids.insert(it.0)) {
            return Err(Usage(format!("--pidTag names process {pid} twice; give it one tag")));
        } else if self.exclude_process_from_stack && !self.tags.is_empty() {
            terminal::warn("--pidTag has no effect with --exclude-process-from-stack");
        }
        Ok(())
    }

    /// Whether an output becomes a file for each process.
    pub fn splits(&self, format: Format) -> bool {
        self.per_process && format == Format::Pprof
    }

    pub fn roots(&self, inputs: &[Input]) -> Roots {
        use InputFormat::{Instruments, Sample, Xctrace};
        let is_apples = inputs.iter().any(|it| matches!(it.format, Instruments | Sample | Xctrace));
        if !is_apples && self.tags.is_empty() {
            return Roots::default();
        }
        Roots {
            process: !self.exclude_process_from_stack,
            thread: !self.exclude_threads_from_stack,
            ids: !self.exclude_ids,
            tags: self.tags.clone(),
            labels_ids_as_text: is_apples,
        }
    }

    pub fn tagged_pids(&self) -> BTreeSet<u32> {
        self.tags.iter().map(|tag| tag.0).collect()
    }
}

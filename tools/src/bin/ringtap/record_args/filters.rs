//! Choosing among the threads of the target, as simpleperf does.

use clap::Args;
use regex_lite::Regex;
use ringtap_proto::Thread;

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters (a thread must pass every kind)")]
pub struct Filters {
    /// Only processes whose name contains a match
    #[arg(long, value_name = "REGEX")]
    include_process_name: Vec<Regex>,
    /// No process whose name contains a match
    #[arg(long, value_name = "REGEX")]
    exclude_process_name: Vec<Regex>,
    /// Only threads whose name contains a match
    #[arg(long, value_name = "REGEX")]
    include_thread_name: Vec<Regex>,
    /// No thread whose name contains a match
    #[arg(long, value_name = "REGEX")]
    exclude_thread_name: Vec<Regex>,
    /// Only the processes of these users
    #[arg(long, value_name = "UIDS", value_delimiter = ',')]
    include_uid: Vec<u32>,
    /// No process of these users
    #[arg(long, value_name = "UIDS", value_delimiter = ',')]
    exclude_uid: Vec<u32>,
    /// Only these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    include_pid: Vec<u32>,
    /// None of these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    exclude_pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',')]
    include_tid: Vec<u32>,
    /// None of these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',')]
    exclude_tid: Vec<u32>,
}

fn passes<T>(included: &[T], excluded: &[T], matches: impl Fn(&T) -> bool) -> bool {
    (included.is_empty() || included.iter().any(&matches)) && !excluded.iter().any(&matches)
}

impl Filters {
    pub fn is_given(&self) -> bool {
        let names = [
            &self.include_process_name,
            &self.exclude_process_name,
            &self.include_thread_name,
            &self.exclude_thread_name,
        ];
        let ids = [
            &self.include_uid,
            &self.exclude_uid,
            &self.include_pid,
            &self.exclude_pid,
            &self.include_tid,
            &self.exclude_tid,
        ];
        names.iter().any(|it| !it.is_empty()) || ids.iter().any(|it| !it.is_empty())
    }

    pub fn pass(&self, thread: &Thread) -> bool {
        let process = &thread.process;
        passes(&self.include_pid, &self.exclude_pid, |&pid| pid == process.pid)
            && passes(&self.include_tid, &self.exclude_tid, |&tid| tid == thread.tid)
            && passes(&self.include_uid, &self.exclude_uid, |&uid| Some(uid) == process.uid)
            && passes(&self.include_process_name, &self.exclude_process_name, |it| {
                it.is_match(&process.name)
            })
            && passes(&self.include_thread_name, &self.exclude_thread_name, |it| {
                it.is_match(&thread.name)
            })
    }
}

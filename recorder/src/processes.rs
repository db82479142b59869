//! The running processes, as procfs shows them.

use std::fs;

use ringtap_proto::record::Mmap;
use ringtap_unwinder::{FoundFile, ProcessSnapshot, System};

use crate::files;

pub struct LiveSystem;

impl System for LiveSystem {
    fn find_file(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
        files::find(mmap, time, lineage)
    }

    fn process(&mut self, pid: u32) -> Option<ProcessSnapshot> {
        let leader = stat(pid, pid)?;
        let living =
            threads(pid).filter_map(|tid| Some((tid, stat(pid, tid).filter(is_alive)?.comm)));
        let threads: Vec<_> = living.collect();
        // A leader that has exited shows no mappings, so they are read through a living thread.
        let maps =
            fs::read(format!("/proc/{pid}/task/{}/maps", threads.first()?.0)).unwrap_or_default();
        let mappings = maps.split(|&byte| byte == b'\n').filter_map(executable_mapping).collect();
        Some(ProcessSnapshot { parent: leader.ppid as u32, name: leader.comm, threads, mappings })
    }

    fn thread_name(&mut self, pid: u32, tid: u32) -> Option<String> {
        Some(stat(pid, tid)?.comm)
    }
}

/// The ids of the threads of a process.
pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn stat(pid: u32, tid: u32) -> Option<procfs::process::Stat> {
    procfs::FromRead::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()
}

fn is_alive(stat: &procfs::process::Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X')
}

/// A line of `maps`, as the kernel would have reported it. The procfs crate would reject the
/// whole file for one path that is not UTF-8.
fn executable_mapping(line: &[u8]) -> Option<Mmap<'static>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, _, offset) =
        (text()?.split_once('-')?, text().filter(|it| it.contains('x'))?, text()?);
    let (device, inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let path = fields.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty());
    Some(Mmap {
        start: hex(range.0)?,
        end: hex(range.1)?,
        file_offset: hex(offset)?,
        device: (hex(device.0)? as u32, hex(device.1)? as u32),
        inode,
        path: path.unwrap_or(b"//anon").to_vec().into(),
    })
}

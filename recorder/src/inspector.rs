//! Reading a running process for the unwinder, which asks language runtimes about their code, and
//! stitches deep stacks.

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_unwinder::{Inspector, StackSnapshot};

use crate::privilege::{Capability, Privilege};
use crate::watcher::Watcher;
use crate::{files, machine, processes, sys};

/// Reads with `process_vm_readv`, which needs the right to trace the process.
pub struct LiveInspector {
    pub watcher: Watcher,
}

impl Inspector for LiveInspector {
    fn now(&self) -> u64 {
        machine::now()
    }

    fn read(&self, pid: u32, address: u64, size: usize) -> Option<Vec<u8>> {
        processes::read_all(pid, address, size)
    }

    fn why_unreadable(&self, pid: u32) -> Option<String> {
        why_unreadable(pid)
    }

    fn mapping_at(&self, pid: u32, address: u64) -> Option<(Mmap<'static>, Option<Bytes>)> {
        let mmap = processes::mappings(pid)
            .into_iter()
            .find(|it| (it.start..it.end).contains(&address))?;
        let file = (mmap.inode != 0).then(|| sys::map_file(&files::locate(&mmap, &[pid])?.open()?));
        Some((mmap, file.flatten()))
    }

    fn watch_stack(&self, tid: u32, sp: u64) {
        self.watcher.watch(tid, sp);
    }

    fn take_stack_snapshots(&self) -> Vec<StackSnapshot> {
        self.watcher.take_snapshots()
    }
}

/// See [`Inspector::why_unreadable`].
pub fn why_unreadable(pid: u32) -> Option<String> {
    let privilege = processes::is_read_refused(pid).then(Privilege::own)?;
    let remedy = match privilege.has(Capability::SysPtrace) {
        false => privilege.remedy("CAP_SYS_PTRACE"),
        true if privilege.has_seccomp_filter => {
            "allow process_vm_readv in ringtap's seccomp filter".to_owned()
        }
        true => "have this machine's security policy let ringtap trace it".to_owned(),
    };
    Some(format!("ringtap may not read its memory; {remedy}"))
}

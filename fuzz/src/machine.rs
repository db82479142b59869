//! A machine with no processes, on which every file is the program at `$PROGRAM`.

use std::io::BufRead;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_unwinder::{FoundFile, Host, Identity, System};

static PROGRAM: LazyLock<Option<Bytes>> =
    LazyLock::new(|| Some(std::fs::read(std::env::var_os("PROGRAM")?).ok()?.into()));

pub struct Machine;

impl System for Machine {
    fn find_file(&mut self, mmap: &Mmap<'_>, _: u64, _: &[u32]) -> Option<FoundFile> {
        let read = Box::new(|| PROGRAM.clone());
        (mmap.inode != 0).then(|| FoundFile {
            version: 0,
            read,
            read_others: Arc::new(|_| Vec::new()),
        })
    }
    fn read_memory(&mut self, _: u32, _: &Mmap<'_>) -> Option<Bytes> {
        PROGRAM.clone()
    }
}

impl Host for Machine {
    fn identity(&self) -> Identity {
        Identity::default()
    }
    fn read(&self, _: &Path) -> Option<Bytes> {
        PROGRAM.clone()
    }
    fn is_unchanged(&self, _: &Path, _: u64) -> bool {
        true
    }
    fn note_change(&self, _: &Path) {}
    fn cached(&self, _: &[u8], _: &str) -> Option<Bytes> {
        None
    }
    fn vdso(&self) -> Option<Bytes> {
        None
    }
    fn kallsyms(&self) -> Option<Box<dyn BufRead + Send>> {
        None
    }
}

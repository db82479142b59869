//! The machine on which a recording is read. perf leaves all names to be found there.

use std::io::BufRead;
use std::path::Path;

use bytes::Bytes;
use ringtap_proto::Header;

/// What tells a machine and its kernel from others. Whatever is not known is empty.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Identity {
    pub hostname: String,
    pub kernel_release: String,
    pub kernel_build_id: Vec<u8>,
}

impl Identity {
    /// Whether this may be the machine that recorded. A file that was cut short names none.
    pub(super) fn may_have_made(&self, header: &Header) -> bool {
        header.hostname.is_empty() || header.hostname == self.hostname
    }

    /// Whether it still runs the kernel that recorded, as far as names can tell.
    pub(super) fn runs_kernel_of(&self, header: &Header) -> bool {
        !header.hostname.is_empty()
            && (&header.hostname, &header.kernel_release) == (&self.hostname, &self.kernel_release)
    }
}

/// The machine on which a recording is read.
pub trait Host: Send + Sync {
    /// Which one it is.
    fn identity(&self) -> Identity;

    /// A regular file. Its bytes should be fetched only as they are used.
    fn read(&self, path: &Path) -> Option<Bytes>;

    /// Whether the file at `path` has this inode, and is older than the recording.
    fn is_unchanged(&self, path: &Path, inode: u64) -> bool;

    /// Hears that a frame has no name, because the file at `path` has another build id than the one
    /// that was recorded there.
    fn note_change(&self, path: &Path);

    /// The same, for a file that fails [`Self::is_unchanged`] and has no build id in the recording.
    fn note_unverified(&self, path: &Path) {
        self.note_change(path);
    }

    /// The `elf`, `vdso` or `kallsyms` that perf has kept for a build id.
    fn cached(&self, build_id: &[u8], name: &str) -> Option<Bytes>;

    /// That of the running kernel, for 64-bit processes.
    fn vdso(&self) -> Option<Bytes>;

    /// The running kernel's symbols, from the start.
    fn kallsyms(&self) -> Option<Box<dyn BufRead + Send>>;
}

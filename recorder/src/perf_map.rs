//! `/tmp/perf-PID.map`, in which a runtime names the code that it generates.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use crate::files::{self, RegularFile};
use crate::processes;

/// Start times and modification times are both coarse, so they are compared with this tolerance.
const CLOCK_SLACK: Duration = Duration::from_millis(100);
/// This many of the last bytes are read again, to see whether the file was rewritten.
const OVERLAP: usize = 64;

/// A reader that follows the file as it grows. It finds nothing until the process has created the
/// file, and starts over if the file is rewritten.
pub struct PerfMap {
    /// The process's own `/tmp`. This descriptor keeps it reachable after its container has exited.
    directory: File,
    name: String,
    /// Anybody can create a file in `/tmp`, so it is trusted only if one of these users owns it.
    owners: [u32; 2],
    /// A file that was last written before this is that of an earlier process with the same pid.
    earliest: SystemTime,
    file: Option<File>,
    offset: u64,
    last_read: Vec<u8>,
}

impl PerfMap {
    /// `None` if the process has exited.
    pub fn of(pid: u32) -> Option<Self> {
        // The last user is the one that owns new files, and the last pid the one that the process sees.
        let users = processes::status(pid, "Uid")?;
        let pids = processes::status(pid, "NSpid").unwrap_or_default();
        Some(Self {
            directory: files::open_path(files::root_of(pid).join("tmp"), libc::O_DIRECTORY)?,
            name: format!("perf-{}.map", pids.last().unwrap_or(&pid)),
            owners: [0, *users.last()?],
            earliest: SystemTime::now().checked_sub(processes::age(pid)? + CLOCK_SLACK)?,
            file: None,
            offset: 0,
            last_read: Vec::new(),
        })
    }

    fn open(&self) -> Option<File> {
        // Most runtimes never write one, and this is much cheaper than a path through procfs.
        fstatat(&self.directory, self.name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        let file =
            RegularFile::find(files::fd_path(&self.directory).join(&self.name), libc::O_NOFOLLOW)?;
        let is_own = self.owners.contains(&file.metadata.uid())
            && file.metadata.modified().ok()? >= self.earliest;
        is_own.then(|| file.open())?
    }
}

impl Read for PerfMap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file = self.open().or(self.file.take());
        let Some(file) = &self.file else { return Ok(0) };
        let mut again = vec![0; self.last_read.len()];
        if file.read_exact_at(&mut again, self.offset - self.last_read.len() as u64).is_err()
            || again != self.last_read
        {
            self.offset = 0;
            self.last_read.clear();
        }
        let size = file.read_at(buffer, self.offset)?;
        if size > 0 {
            self.offset += size as u64;
            self.last_read = buffer[size.saturating_sub(OVERLAP)..size].to_vec();
        }
        Ok(size)
    }
}

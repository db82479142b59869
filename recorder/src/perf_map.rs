//! `/tmp/perf-PID.map`, in which a runtime names the code that it generates.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use crate::files::{self, RegularFile};
use crate::processes;

/// Start times and modification times are both coarse.
const CLOCK_SLACK: Duration = Duration::from_millis(100);
/// So many of the last bytes are read again, to see whether the file was rewritten.
const OVERLAP: usize = 64;

/// Reads as empty until the process has created it, and starts over when it is rewritten.
pub struct PerfMap {
    /// The process's own `/tmp`. Held, it outlasts the process's container.
    directory: File,
    name: String,
    /// Anybody can leave a file in `/tmp`, and so can an earlier process with this pid.
    owners: [u32; 2],
    earliest: SystemTime,
    file: Option<File>,
    offset: u64,
    last_read: Vec<u8>,
}

impl PerfMap {
    /// `None` if the process has gone.
    pub fn of(pid: u32) -> Option<Self> {
        // The last of each is the user that owns new files, and the pid in the innermost namespace.
        let (users, pids) =
            (processes::status(pid, "Uid")?, processes::status(pid, "NSpid").unwrap_or_default());
        Some(Self {
            directory: files::hold(files::root_of(pid).join("tmp"), libc::O_DIRECTORY)?,
            name: format!("perf-{}.map", pids.last().unwrap_or(&pid)),
            owners: [0, *users.last()?],
            earliest: SystemTime::now().checked_sub(processes::age(pid)? + CLOCK_SLACK)?,
            file: None,
            offset: 0,
            last_read: Vec::new(),
        })
    }

    fn open(&self) -> Option<File> {
        let file =
            RegularFile::find(files::path_of(&self.directory).join(&self.name), libc::O_NOFOLLOW)?;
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
            (self.offset, self.last_read) = (0, Vec::new());
        }
        let size = file.read_at(buffer, self.offset)?;
        if size > 0 {
            self.offset += size as u64;
            self.last_read = buffer[size.saturating_sub(OVERLAP)..size].to_vec();
        }
        Ok(size)
    }
}

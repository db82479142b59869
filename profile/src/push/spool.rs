//! The directory in which requests wait, and the counts that must outlive a crash.
//!
//! A request is the file `NUMBER-SAMPLES.push`, so that its samples can be counted unread. The file
//! `ringtap.counts` holds the samples that are only in memory, and those that were dropped and not yet
//! reported. A recorder keeps it locked.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// A file takes whole blocks of about this size.
const BLOCK: u64 = 4096;
/// How many recorders may push to one server without a spool of their own choosing.
const MAX_DEFAULT_SPOOLS: u32 = 64;

/// The samples that will never arrive, by their reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// They were the oldest in a full spool.
    pub spool_full: u64,
    /// Their file could not be written, or not be read back.
    pub spool_failed: u64,
    /// The server refused their profile as invalid.
    pub rejected: u64,
    /// An earlier run was killed before their period had ended.
    pub killed: u64,
}

impl Dropped {
    /// The samples of all reasons.
    pub fn total(&self) -> u64 {
        let Self { spool_full, spool_failed, rejected, killed } = *self;
        [spool_full, spool_failed, rejected, killed].into_iter().fold(0, u64::saturating_add)
    }
}

/// A request in the spool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    number: u64,
    pub samples: u64,
    bytes: u64,
}

impl Entry {
    fn file_name(&self) -> String {
        format!("{:016}-{}.push", self.number, self.samples)
    }

    /// `None` for any file that is not ours.
    fn of(file: &fs::DirEntry) -> Option<Self> {
        let name = file.file_name().into_string().ok()?;
        let (number, samples) = name.strip_suffix(".push")?.split_once('-')?;
        let bytes = file.metadata().ok().filter(|it| it.is_file())?.len().next_multiple_of(BLOCK);
        let entry = Self { number: number.parse().ok()?, samples: samples.parse().ok()?, bytes };
        (entry.file_name() == name && number.len() == 16).then_some(entry)
    }
}

pub struct Spool {
    pub directory: PathBuf,
    counts_file: File,
    /// What `counts_file` holds.
    saved: String,
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// The entry that is being sent. It is older than the others, and is not dropped meanwhile.
    in_flight: Option<Entry>,
    next_number: u64,
    bytes: u64,
    max_bytes: u64,
    /// The samples that the recorder has and that are in no file yet.
    pub in_memory: u64,
    pub dropped: Dropped,
}

impl Spool {
    pub fn open(directory: &Path, max_bytes: u64) -> Result<Self> {
        Self::open_if_free(directory, max_bytes)?.with_context(|| {
            let name = directory.display();
            format!("another ringtap is using the spool {name}; give this one its own --spool")
        })
    }

    /// Opens the first free one of `NAME`, `NAME.2` and so on, in the user's directory for state.
    pub fn open_default(name: &str, max_bytes: u64) -> Result<Self> {
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let home = || Some(std::env::home_dir()?.join(".local/state"));
        let state = named.filter(|it| it.is_absolute()).or_else(home);
        let spools = state.context("there is no home for the spool; give --spool DIR")?;
        let first = spools.join("ringtap/spool").join(name);
        let others = (2..=MAX_DEFAULT_SPOOLS).map(|it| first.with_added_extension(it.to_string()));
        for directory in [first.clone()].into_iter().chain(others) {
            if let Some(spool) = Self::open_if_free(&directory, max_bytes)? {
                return Ok(spool);
            }
        }
        bail!("{MAX_DEFAULT_SPOOLS} recorders push to this server already; give --spool DIR")
    }

    fn open_if_free(directory: &Path, max_bytes: u64) -> Result<Option<Self>> {
        Self::load(directory, max_bytes).with_context(|| {
            let name = directory.display();
            format!("cannot use the spool {name} (--spool names another directory)")
        })
    }

    fn load(directory: &Path, max_bytes: u64) -> io::Result<Option<Self>> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(directory)?;
        let mut options = File::options();
        let options = options.read(true).write(true).create(true);
        let mut counts_file = options.open(directory.join("ringtap.counts"))?;
        match counts_file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut bytes = Vec::new();
        (&mut counts_file).take(BLOCK).read_to_end(&mut bytes)?;
        let saved = String::from_utf8_lossy(&bytes).into_owned();
        let mut counts = saved.split_whitespace().map(|it| it.parse().unwrap_or(0));
        let [in_memory, spool_full, spool_failed, rejected, killed]: [u64; 5] =
            std::array::from_fn(|_| counts.next().unwrap_or(0));
        let killed = killed.saturating_add(in_memory);

        let mut entries: Vec<_> =
            fs::read_dir(directory)?.filter_map(|it| Entry::of(&it.ok()?)).collect();
        entries.sort_unstable();
        let mut spool = Self {
            directory: directory.to_owned(),
            counts_file,
            saved,
            next_number: entries.last().map_or(1, |it| it.number + 1),
            bytes: entries.iter().map(|it| it.bytes).sum(),
            entries: entries.into(),
            in_flight: None,
            max_bytes,
            in_memory: 0,
            dropped: Dropped { spool_full, spool_failed, rejected, killed },
        };
        spool.save_counts()?;
        Ok(Some(spool))
    }

    /// The numbers have a fixed width, so that one write replaces them all, even on a full disk.
    pub fn save_counts(&mut self) -> io::Result<()> {
        let Dropped { spool_full, spool_failed, rejected, killed } = self.dropped;
        let counts = [self.in_memory, spool_full, spool_failed, rejected, killed];
        let text: String = counts.iter().map(|it| format!("{it:20}\n")).collect();
        if text != self.saved {
            self.counts_file.rewind()?;
            self.counts_file.write_all(text.as_bytes())?;
            self.saved = text;
        }
        Ok(())
    }

    /// Adds a request, and drops the oldest ones to make room. One that fails is counted too.
    pub fn add(&mut self, body: &[u8], samples: u64) -> io::Result<()> {
        let bytes = (body.len() as u64).next_multiple_of(BLOCK);
        let room = self.max_bytes.saturating_sub(self.in_flight.map_or(0, |it| it.bytes));
        if bytes > room {
            self.dropped.spool_full = self.dropped.spool_full.saturating_add(samples);
            return Ok(());
        }
        while self.bytes + bytes > self.max_bytes
            && let Some(oldest) = self.entries.pop_front()
        {
            self.dropped.spool_full = self.dropped.spool_full.saturating_add(oldest.samples);
            self.remove(oldest);
        }
        let entry = Entry { number: self.next_number, samples, bytes };
        (self.next_number, self.bytes) = (self.next_number + 1, self.bytes + bytes);
        let written = fs::write(self.path(entry), body);
        if written.is_ok() {
            self.entries.push_back(entry);
        } else {
            self.dropped.spool_failed = self.dropped.spool_failed.saturating_add(samples);
            self.remove(entry);
        }
        written
    }

    /// Marks the oldest request as in flight, and returns its path.
    pub fn take(&mut self) -> Option<PathBuf> {
        self.in_flight = self.entries.pop_front();
        self.in_flight.map(|it| self.path(it))
    }

    /// Makes the request in flight the oldest one again.
    pub fn put_back(&mut self) {
        self.in_flight.take().into_iter().for_each(|it| self.entries.push_front(it));
    }

    /// Deletes the request in flight, and returns the number of its samples.
    pub fn remove_taken(&mut self) -> u64 {
        self.in_flight.take().inspect(|&it| self.remove(it)).map_or(0, |it| it.samples)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.in_flight.is_none()
    }

    /// How many samples wait in its files.
    pub fn samples(&self) -> u64 {
        self.entries.iter().chain(&self.in_flight).map(|it| it.samples).fold(0, u64::saturating_add)
    }

    fn remove(&mut self, entry: Entry) {
        self.bytes -= entry.bytes;
        let _ = fs::remove_file(self.path(entry)); // the user may have emptied the spool
    }

    fn path(&self, entry: Entry) -> PathBuf {
        self.directory.join(entry.file_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn through_random_use_and_crashes_every_sample_is_sent_in_order_or_counted() {
        const LIMIT: u64 = 10 * BLOCK;
        let (directory, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
        let foreign = directory.path().join("1-1.push");
        fs::write(&foreign, "").unwrap();
        let mut spool = Spool::open(directory.path(), LIMIT).unwrap();
        let (mut taken, mut sent, mut last_sent) = (0, 0, 0);
        for step in 1..600_u64 {
            match random.u8(..10) {
                0 => {
                    spool.in_memory = random.u64(..50);
                    taken += spool.in_memory;
                    spool.save_counts().unwrap();
                    spool.counts_file.unlock().unwrap(); // another test's child may have inherited it
                    spool = Spool::open(directory.path(), LIMIT).unwrap();
                }
                1..=3 if spool.in_flight.is_none() => drop(spool.take()),
                1 => spool.put_back(),
                2..=3 => {
                    let body = fs::read(spool.path(spool.in_flight.unwrap())).unwrap();
                    let made_at = u64::from_le_bytes(body[..8].try_into().unwrap());
                    assert!(made_at > std::mem::replace(&mut last_sent, made_at));
                    sent += spool.remove_taken();
                }
                _ => {
                    taken += step;
                    spool.add(&step.to_le_bytes().repeat(random.usize(1..2000)), step).unwrap();
                }
            }
            assert_eq!(sent + spool.samples() + spool.dropped.total(), taken);
            let files = fs::read_dir(&directory).unwrap().filter_map(|it| Entry::of(&it.unwrap()));
            assert!(files.map(|it| it.bytes).sum::<u64>() <= LIMIT);
        }
        assert!(sent > 0 && spool.dropped.spool_full > 0 && spool.dropped.killed > 0);
        assert!(foreign.exists());
    }
}

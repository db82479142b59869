//! Splitting a profile into a pprof file for each process.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::{Event, Header, Sample, Writer};

use super::atomic_file::AtomicFile;
use super::destination::{Destination, WrittenFile};
use super::format::OutputFormat;
use crate::Diagnostics;

/// Builds a profile for each pid in memory, and writes them all as `NAME.PID.EXTENSION` at the end.
pub struct PerProcessWriter {
    pattern: Destination,
    header: Header,
    roots: Roots,
    inputs: Vec<PathBuf>,
    /// The profile of each pid, and its number of samples.
    profiles: BTreeMap<u32, (PprofWriter<Vec<u8>>, u64)>,
    diagnostics: Diagnostics,
}

impl PerProcessWriter {
    /// None of `inputs` will be replaced.
    pub fn new(
        name: &Path,
        header: &Header,
        roots: Roots,
        inputs: Vec<PathBuf>,
        diagnostics: Diagnostics,
    ) -> Self {
        let pattern = Destination { format: OutputFormat::Pprof, path: name.to_owned() };
        Self {
            pattern,
            header: header.clone(),
            roots,
            inputs,
            profiles: BTreeMap::new(),
            diagnostics,
        }
    }
}

impl Writer for PerProcessWriter {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let Event::Sample(sample @ Sample { count: 1.., .. }) = event else { return Ok(()) };
        let start = || (PprofWriter::new(Vec::new(), &self.header, self.roots.clone()), 0);
        let (writer, samples) =
            self.profiles.entry(sample.thread.process.pid).or_insert_with(start);
        *samples = samples.saturating_add(sample.count);
        writer.write(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        self.profiles.values().map(|it| it.0.size()).sum()
    }

    fn finish(&mut self) -> io::Result<()> {
        let names: Vec<_> =
            self.profiles.keys().map(|pid| self.pattern.with_suffix(&pid.to_string())).collect();
        let checked = names.iter().try_for_each(|it| it.refuse_if_input(&self.inputs));
        checked.map_err(|usage| io::Error::new(io::ErrorKind::Unsupported, usage))?;
        let profiles = std::mem::take(&mut self.profiles).into_values();
        for (destination, (mut writer, samples)) in names.into_iter().zip(profiles) {
            let mut file = AtomicFile::create(&destination.path)?;
            writer.finish()?;
            file.handle()?.write_all(&writer.into_inner())?;
            file.commit(None)?;
            WrittenFile { destination, samples }.announce(&self.diagnostics);
        }
        Ok(())
    }
}

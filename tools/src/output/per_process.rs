//! `--per-process`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::{Event, Header, Sample, Writer};

use super::{Destination, Format, StagedFile, Written};

/// Writes a pprof file for each pid, and gives them their names when it finishes.
pub struct PerProcess {
    pattern: Destination,
    header: Header,
    roots: Roots,
    inputs: Vec<PathBuf>,
    /// Each with its number of samples.
    profiles: BTreeMap<u32, (PprofWriter<Vec<u8>>, u64)>,
}

impl PerProcess {
    /// None of `inputs` will be replaced.
    pub fn new(name: &Path, header: &Header, roots: Roots, inputs: Vec<PathBuf>) -> Self {
        let pattern = Destination { format: Format::Pprof, path: name.to_owned() };
        Self { pattern, header: header.clone(), roots, inputs, profiles: BTreeMap::new() }
    }
}

impl Writer for PerProcess {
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
            self.profiles.keys().map(|pid| self.pattern.with_stamp(&pid.to_string())).collect();
        let spared = names.iter().try_for_each(|it| it.spare(&self.inputs));
        spared.map_err(|usage| io::Error::new(io::ErrorKind::Unsupported, usage))?;
        let profiles = std::mem::take(&mut self.profiles).into_values();
        for (destination, (mut writer, samples)) in names.into_iter().zip(profiles) {
            let mut file = StagedFile::create(&destination.path)?;
            writer.finish()?;
            file.handle()?.write_all(&writer.into_inner())?;
            file.commit(None)?;
            Written { destination, samples }.announce();
        }
        Ok(())
    }
}

//! Writes perf.data files.

use std::io::{self, Seek, Write};

use super::dsos::DsoTable;
use super::features::Features;
use super::file_header;
use super::record_stream::RecordStream;
use crate::{Event, Header, ImageKind, SideRecord, Writer};

const BUFFER_SIZE: usize = 128 << 10;
/// Nothing tells when a waker has exited, so all are described afresh after this many wakeups.
const MAX_WAKEUPS: usize = 10_000;

/// Writes a perf.data file. Records are streamed out, and only the sampled functions stay in memory
/// until the end.
pub struct PerfDataWriter<W> {
    out: W,
    journal: Option<W>,
    /// How many entries of `dsos` have their build ids in the journal.
    journaled_files: usize,
    header: Header,
    samples: RecordStream,
    /// The profile of the wakers, whose records are wrapped and go among those of `samples`.
    wakers: RecordStream,
    wakeups: usize,
    data_size: u64,
    dsos: DsoTable,
}

impl<W: Write + Seek> PerfDataWriter<W> {
    /// Starts a file at the beginning of `out`.
    ///
    /// If a `journal` is given, the feature sections are appended to it as they grow. With it, the
    /// file can be read with all its symbols even if it is never finished.
    pub fn new(mut out: W, mut journal: Option<W>, header: &Header) -> io::Result<Self> {
        if let Some(journal) = &mut journal {
            journal.write_all(&Features::of_header(header, true).journal_entries())?;
        }
        out.write_all(&file_header::encode(header, 0, &[]))?;
        let mut samples = RecordStream::default();
        samples.records.clock_offset = header.start.offset(header.clock);
        Ok(Self {
            out,
            journal,
            journaled_files: 0,
            header: header.clone(),
            samples,
            wakers: RecordStream::default(),
            wakeups: 0,
            data_size: 0,
            dsos: DsoTable::default(),
        })
    }

    fn write_records(&mut self) -> io::Result<()> {
        self.out.write_all(&self.samples.records.bytes)?;
        self.data_size += self.samples.records.bytes.len() as u64;
        self.samples.records.bytes.clear();
        Ok(())
    }

    fn write_journal(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let mut unjournaled = Features::default();
        self.dsos.files[self.journaled_files..]
            .iter()
            .for_each(|file| unjournaled.add_build_id(file));
        self.journaled_files = self.dsos.files.len();
        self.dsos
            .files
            .iter_mut()
            .filter_map(|file| file.take_unjournaled())
            .for_each(|it| unjournaled.add_file(&it));
        journal.write_all(&unjournaled.journal_entries())
    }
}

impl<W: Write + Seek> Writer for PerfDataWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.samples.sample(sample, &mut self.dsos),
            Event::Thread { time, thread, change } => self.samples.change(thread, *time, *change),
            Event::Loss { time, cpu, loss } => self.samples.records.loss(*time, *cpu, *loss),
            Event::Names { frames, .. } => frames.iter().for_each(|frame| self.dsos.add(frame)),
            Event::Marker { .. } => {}
            Event::Clocks(clocks) => {
                self.samples.records.clock_offset = clocks.offset(self.header.clock)
            }
        }
        if self.samples.records.bytes.len() < BUFFER_SIZE { Ok(()) } else { self.flush() }
    }

    fn write_side_record(&mut self, record: &SideRecord) -> io::Result<()> {
        if let SideRecord::CommandLine { pid, name, text } = record {
            self.header.metadata.push((Header::command_line_key(*pid, name), text.clone()));
        }
        let SideRecord::Wakeup(wakeup) = record else { return Ok(()) };
        self.wakeups += 1;
        if self.wakeups.is_multiple_of(MAX_WAKEUPS) {
            self.wakers = RecordStream::default();
        }
        self.wakers.records.clock_offset = self.samples.records.clock_offset;
        self.wakers.sample(&wakeup.to_sample(), &mut self.dsos);
        self.samples.records.wrap(&mut self.wakers.records, wakeup.time);
        Ok(())
    }

    /// Writes the journal before the records, so that no sample on disk lacks its symbols.
    fn flush(&mut self) -> io::Result<()> {
        self.write_journal()?;
        self.write_records()?;
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.data_size + self.samples.records.bytes.len() as u64
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        let files = &self.dsos.files;
        let has_kernel = files.iter().any(|file| file.mapping.image.kind == ImageKind::Kernel);
        let mut features = Features::of_header(&self.header, has_kernel);
        files.iter().for_each(|file| features.add_build_id(file));
        files.iter().filter_map(|file| file.feature()).for_each(|it| features.add_file(&it));
        let offset = self.out.stream_position()?;
        self.out.write_all(&features.tail(offset))?;
        self.out.rewind()?;
        self.out.write_all(&file_header::encode(
            &self.header,
            self.data_size,
            &features.numbers(),
        ))?;
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf_data::PerfDataReader;
    use crate::{Cut, EventType, Image, Reader, Sample, Shared, Stack, Synthesizer, Verdict};

    /// A file with a sample of each stack, and the stacks that are read from it.
    fn round_trip(stacks: &[Shared<Stack>]) -> (Vec<u8>, Vec<Shared<Stack>>) {
        let events = vec![EventType::imported("cpu", "nanoseconds")];
        let (header, mut file) = (Header { events, ..Header::default() }, io::Cursor::new(vec![]));
        let mut writer = PerfDataWriter::new(&mut file, None, &header).unwrap();
        let thread = Synthesizer::default().thread(1, "a", 1, "a");
        for stack in stacks {
            let sample = Sample::new(1, 0, 0, 1, thread.clone(), stack.clone());
            writer.write(&Event::Sample(sample)).unwrap();
        }
        writer.finish().unwrap();
        let (mut reader, mut read) = (PerfDataReader::open(&mut file, &[]).unwrap(), Vec::new());
        while let Some(event) = reader.read().unwrap() {
            if let Event::Sample(sample) = event {
                read.push(sample.stack);
            }
        }
        (file.into_inner(), read)
    }

    #[test]
    fn a_stack_too_deep_for_a_record_is_marked_as_cut() {
        let mut synthesizer = Synthesizer::default();
        let frames = vec![synthesizer.frame("/a", "f"); 8001];
        let (_, read) = round_trip(&[synthesizer.stack(&frames[1..]), synthesizer.stack(&frames)]);
        let read: Vec<_> = read.iter().map(|it| (it.frames.len(), it.verdict)).collect();
        assert_eq!(read, [(8000, Verdict::Whole), (8000, Verdict::Cut(Cut::TooDeep))]);
    }

    #[test]
    fn merged_inputs_keep_their_names_and_share_the_kernel() {
        let stacks = [["read", "f"], ["write", "g"]].map(|[kernel, user]| {
            let mut synthesizer = Synthesizer::default();
            let frames = [
                synthesizer.frame(Image::KERNEL, kernel),
                synthesizer.frame(Synthesizer::NO_LIBRARY, user),
            ];
            synthesizer.stack(&frames)
        });
        let places = |stacks: &[Shared<Stack>]| -> Vec<_> {
            let frames = stacks.iter().flat_map(|it| &it.frames);
            frames
                .map(|it| format!("{} {}", it.name(), it.mapping.as_ref().unwrap().image.path))
                .collect()
        };
        let (file, read) = round_trip(&stacks);
        assert_eq!(places(&read), places(&stacks));
        assert_eq!(memchr::memmem::find_iter(&file, "_stext").count(), 1);
    }
}

//! Making events of the records of perf and simpleperf.

mod files;
mod host;
mod kernel;
mod read_ahead;
mod records;
mod rejected;
#[cfg(test)]
mod same_as_live;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{Read, Seek};
use std::sync::Arc;

use ringtap_proto::perf_data::{Dialect, Entry, ForeignFile};
use ringtap_proto::record::{Body, Mmap, Record};
use ringtap_proto::{Clock, Clocks, Event, Header, ReadError, Reader, Sample};

use self::files::{ListedBuildIds, RecordedSystem};
pub use self::host::{Host, Identity};
use self::kernel::KernelRecords;
use self::read_ahead::{Chunk, ReadAhead};
use self::records::{NO_PID, RecordFeed};
use self::rejected::RejectedFiles;
use crate::options::UnwindOptions;
use crate::postprocess::PostProcessor;
use crate::process::{ListedModules, Tracker};
use crate::symbols::SymbolOptions;
use crate::unwind::Producer;
use crate::unwinder::Unwinder;

/// How many bytes the post-processor may use to remember stacks.
const STACK_MEMORY: usize = 64 << 20;

/// Reads the perf.data of perf or simpleperf, unwinds the raw stacks in it, and names them.
pub struct Importer {
    header: Header,
    chunks: ReadAhead,
    post_processor: PostProcessor,
    rejected: Arc<RejectedFiles>,
    ready: VecDeque<Event>,
    gives_last_departures: bool,
    has_ended: bool,
    is_truncated: bool,
}

/// What must be known of the records before the first event is made.
#[derive(Default)]
struct Survey {
    kernel: KernelRecords,
    first_time: Option<u64>,
    has_raw_stacks: bool,
}

impl Survey {
    /// Also completes the file's count of CPUs, its build ids, and whether it has times.
    fn make(file: &mut ForeignFile<impl Read + Seek>) -> Result<Self, ReadError> {
        let (mut survey, mut has_samples) = (Self::default(), false);
        let has_times = !file.header.is_untimed;
        while !(file.describes_first && has_samples && (survey.first_time.is_some() || !has_times))
            && let Some(entry) = file.read()?
        {
            match entry {
                Entry::SideBand(Record { pid: NO_PID, body: Body::Mmap(mmap), .. }) => survey
                    .kernel
                    .mappings
                    .push(Mmap { path: mmap.path.into_owned().into(), ..mmap }),
                Entry::Sample(Record { time, cpu, body: Body::Sample(sample), .. }, _) => {
                    has_samples = true;
                    survey.first_time = survey.first_time.or((time != 0).then_some(time));
                    survey.has_raw_stacks |= sample.user.is_some();
                    if sample.in_kernel {
                        survey.kernel.highest_sampled =
                            survey.kernel.highest_sampled.max(sample.ip);
                    }
                    file.header.cpus = file.header.cpus.max(cpu.saturating_add(1));
                }
                Entry::BuildId(path, id) => file.listings.entry(path).or_default().build_id = id,
                Entry::Unwinding(_, state) => survey.has_raw_stacks |= state.is_some(),
                Entry::KernelSymbols(text) => survey.kernel.kallsyms = Some(text.to_vec()),
                Entry::KernelFunction(function) => survey.kernel.generated.push(function),
                _ => {}
            }
        }
        file.header.is_untimed |= has_samples && survey.first_time.is_none();
        file.rewind()?;
        Ok(survey)
    }
}

impl Importer {
    /// The file has one clock. `clocks`, from the same machine, relate it to the others.
    pub fn open(
        input: impl Read + Seek + Send + 'static,
        symbols: &SymbolOptions,
        host: Arc<dyn Host>,
        clocks: Option<Clocks>,
    ) -> Result<Self, ReadError> {
        let mut file = ForeignFile::open(input)?;
        let Survey { kernel, first_time, has_raw_stacks } = Survey::make(&mut file)?;
        let (header, mut listings) = (&mut file.header, std::mem::take(&mut file.listings));

        let clock_offset = clocks.map_or(0, |it| it.offset(header.clock));
        let first_time = first_time.unwrap_or(0);
        let realtime =
            file.realtime_offset.map_or(header.start.realtime, |it| first_time.wrapping_add(it));
        let time = if header.is_untimed { 0 } else { first_time.wrapping_sub(clock_offset) };
        header.start =
            clocks.map_or(Clocks { realtime, ..Clocks::from_fn(|_| time) }, |it| it.at(time));
        header.clock = Clock::Monotonic;

        let options =
            UnwindOptions { symbol_paths: Arc::clone(&symbols.paths), ..Default::default() };
        let rejected = Arc::new(RejectedFiles::new(Arc::clone(&host), symbols.clone()));
        let system = RecordedSystem::new(
            header,
            file.dialect,
            symbols.search(),
            Arc::clone(&host),
            Arc::clone(&rejected),
        );
        let mut tracker = Tracker::with_options(header.arch, system, Box::new(|_| true), &options);
        tracker.knows_arch = file.has_known_arch;
        let (kernel, producer, build_ids) = match file.dialect {
            Dialect::Simpleperf => {
                let kernel = kernel.of_simpleperf(&mut listings);
                tracker.use_listed_modules(ListedModules::new(
                    listings,
                    symbols.search(),
                    has_raw_stacks,
                ));
                (kernel, Producer::Simpleperf, None)
            }
            _ => {
                let kernel = kernel.of_perf(header, &listings, &host);
                (
                    kernel,
                    Producer::Perf { max_chain: file.max_chain },
                    Some(ListedBuildIds::new(listings)),
                )
            }
        };
        let unwinder = Unwinder::for_file(header.arch, file.has_known_arch, producer);
        let feed = RecordFeed::new(header, clock_offset, tracker, unwinder, build_ids);
        let post_processor = PostProcessor::new(header, kernel, &options, STACK_MEMORY);
        let (header, (ready, has_ended, is_truncated)) = (header.clone(), Default::default());
        let chunks = ReadAhead::start(file, feed)?;
        Ok(Self {
            header,
            chunks,
            post_processor,
            rejected,
            ready,
            gives_last_departures: false,
            has_ended,
            is_truncated,
        })
    }

    /// Makes the stream end with a sample for each thread that left its CPU and was not seen to
    /// return. The length of that interval is unknown, so its period and its count are 0. It is of
    /// use to a viewer that draws each stack until its thread's next.
    pub fn with_last_departures(self) -> Self {
        Self { gives_last_departures: true, ..self }
    }

    fn add_last_departures(&mut self) {
        for mut event in self.post_processor.overdue(0, true) {
            if let Event::Sample(Sample { count, off_cpu: Some(off_cpu), .. }) = &mut event {
                (*count, off_cpu.continues) = (0, true);
            }
            self.ready.push_back(event);
        }
    }
}

impl Reader for Importer {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while self.ready.is_empty() && !self.has_ended {
            let Chunk { mut batch, time, is_last, is_truncated } = self.chunks.next()?;
            (self.has_ended, self.is_truncated) = (is_last, is_truncated);
            self.post_processor.take(&mut batch, time, is_last);
            let Ok(_) = self.post_processor.emit::<Infallible>(time, true, |event| {
                self.ready.push_back(event);
                Ok(())
            });
            if is_last && self.gives_last_departures {
                self.add_last_departures();
            }
            self.rejected.report(&self.ready);
        }
        Ok(self.ready.pop_front())
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

//! Making events of the records of perf and simpleperf.

mod ahead;
mod host;
mod kernel;
mod perf;
mod replay;
mod simpleperf;
mod stacks;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{Read, Seek};
use std::sync::Arc;

use ringtap_proto::perf_data::{Dialect, Entry, ForeignFile};
use ringtap_proto::record::{Body, Mmap, Record};
use ringtap_proto::{Clock, Clocks, Event, Header, ReadError, Reader, Sample};

use self::ahead::{ReadAhead, Stretch};
pub use self::host::{Host, Identity};
use self::kernel::KernelRecords;
use self::perf::FoundImages;
use self::replay::Replay;
use self::simpleperf::ListedImages;
use self::stacks::Tracer;
use crate::address_space::Region;
use crate::image::Code;
use crate::symbolizer::Layout;
use crate::system::GrowingFile;
use crate::unwind::Walker;
use crate::{Namer, Naming, Settings};

const NAMER_MEMORY: usize = 64 << 20;
/// The pid of the kernel's mappings.
const NO_PID: u32 = u32::MAX;

/// Reads the perf.data of perf or simpleperf, unwinds the raw stacks in it, and names them.
pub struct Importer {
    header: Header,
    stretches: ReadAhead,
    namer: Namer,
    ready: VecDeque<Event>,
    gives_last_departures: bool,
    has_ended: bool,
    is_truncated: bool,
}

/// Where a recording's code and names come from.
enum Images {
    Listed(ListedImages),
    Found(FoundImages),
}

impl Images {
    fn region(&mut self, mmap: &Mmap<'_>) -> Option<Region> {
        match self {
            Self::Listed(images) => Some(images.region(mmap)),
            Self::Found(images) => (!mmap.is_data).then(|| images.region(mmap)),
        }
    }

    fn note(&self, path: &str) -> Option<GrowingFile> {
        match self {
            Self::Listed(images) => images.note(path),
            Self::Found(images) => images.note(path),
        }
    }
}

/// Where `mmap` places an image, for which only its debug file may have been found. Without any
/// file, its addresses are offsets in that.
fn place(code: &Arc<Code>, mmap: &Mmap<'_>) -> Region {
    let Mmap { start, end, file_offset, .. } = *mmap;
    if let Some(elf) = code.elf()
        && let Some(layout) = Layout::of(elf).filter(|it| it.has_lost_offsets(elf))
    {
        let image_start = layout.address_of_mapping(elf, file_offset, end.saturating_sub(start));
        return code.region_at(start..end, file_offset, image_start);
    }
    code.region(&Mmap { start, end, file_offset, inode: 1, ..Mmap::default() })
}

/// What must be known of the records before the first event is made.
#[derive(Default)]
struct Survey {
    kernel: KernelRecords,
    first_time: Option<u64>,
    has_raw_stacks: bool,
}

impl Survey {
    /// Also completes the file's count of CPUs and its build ids.
    fn make(file: &mut ForeignFile<impl Read + Seek>) -> Result<Self, ReadError> {
        let mut survey = Self::default();
        while !(file.describes_first && survey.first_time.is_some())
            && let Some(entry) = file.read()?
        {
            match entry {
                Entry::SideBand(Record { pid: NO_PID, body: Body::Mmap(mmap), .. }) => survey
                    .kernel
                    .mappings
                    .push(Mmap { path: mmap.path.into_owned().into(), ..mmap }),
                Entry::Sample(Record { time, cpu, body: Body::Sample(sample), .. }, _) => {
                    survey.first_time.get_or_insert(time);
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
        file.rewind()?;
        Ok(survey)
    }
}

impl Importer {
    /// The file has one clock. `clocks`, from the same machine, relate it to the others.
    pub fn open(
        input: impl Read + Seek + Send + 'static,
        naming: &Naming,
        host: Arc<dyn Host>,
        clocks: Option<Clocks>,
    ) -> Result<Self, ReadError> {
        let mut file = ForeignFile::open(input)?;
        let Survey { kernel, first_time, has_raw_stacks } = Survey::make(&mut file)?;
        let (header, listings) = (&mut file.header, std::mem::take(&mut file.listings));

        let clock_offset = clocks.map_or(0, |it| it.offset(header.clock));
        let first_time = first_time.unwrap_or(0);
        let realtime =
            file.realtime_offset.map_or(header.start.realtime, |it| first_time.wrapping_add(it));
        let time = if header.is_untimed { 0 } else { first_time.wrapping_sub(clock_offset) };
        header.start =
            clocks.map_or(Clocks { realtime, ..Clocks::from_fn(|_| time) }, |it| it.at(time));
        header.clock = Clock::Monotonic;

        let search = naming.search();
        let (kernel, images) = if file.dialect == Dialect::Simpleperf {
            let mut images = ListedImages::new(listings, search, has_raw_stacks);
            (images.kernel(kernel), Images::Listed(images))
        } else {
            let kernel = kernel.of_perf(header, &listings, &host);
            (kernel, Images::Found(FoundImages::new(header, listings, search, host)))
        };
        let tracer = Tracer {
            dialect: file.dialect,
            walker: file.has_known_arch.then(|| Walker::new(header.arch)),
            max_chain: file.max_chain,
            unwinding: Default::default(),
        };
        let replay = Replay::new(header, clock_offset, images, tracer);
        let mut namer = Namer::new(header, kernel, &Settings::default(), NAMER_MEMORY);
        namer.is_replaying = true;
        let (header, (ready, has_ended, is_truncated)) = (header.clone(), Default::default());
        let stretches = ReadAhead::start(file, replay)?;
        Ok(Self {
            header,
            stretches,
            namer,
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
        for mut event in self.namer.overdue(0, true) {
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
            let Stretch { mut batch, time, is_last, is_truncated } = self.stretches.next()?;
            (self.has_ended, self.is_truncated) = (is_last, is_truncated);
            self.namer.take(&mut batch, time, is_last);
            let Ok(_) = self.namer.emit::<Infallible>(time, true, |event| {
                self.ready.push_back(event);
                Ok(())
            });
            if is_last && self.gives_last_departures {
                self.add_last_departures();
            }
        }
        Ok(self.ready.pop_front())
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

//! Reads the perf.data files of perf and simpleperf. They hold the kernel's records unchanged,
//! mixed with records that those tools add.

use std::io::{self, Read, Seek};

use foldhash::HashMap;

use super::events::{EventTable, Weight};
use super::features::{self, counted};
use super::record_reader::{MAX_RECORD_SIZE, RawRecord, RecordReader, user_kind};
use super::rounds::Rounds;
use super::sections::{Dialect, Sections};
use super::simpleperf::{self, Listing};
use crate::record::{Body, Cursor, Record, UserState, field, is_dummy_time, kind, misc};
use crate::{Arch, EventType, Function, Header, ReadError};

/// One record of a [`ForeignFile`], decoded.
pub enum Entry<'a> {
    /// A sample, with its weight for each event. In an event group, one sample can count for
    /// several. Its time is 0 if the file has none, or only a dummy.
    Sample(Record<'a>, &'a [Weight]),
    /// Any other record from the kernel, such as MMAP, COMM, FORK or EXIT.
    SideBand(Record<'a>),
    /// A FORK that the recorder synthesized for a thread that was already running. Unlike a real
    /// fork, it inherits nothing from its parent.
    Existing(Record<'a>),
    /// The number of samples that one event lost. LOST records may count the same samples.
    LostSamples(u64),
    /// The path of a DSO, and its build id.
    BuildId(String, Vec<u8>),
    /// Code that the kernel has generated, such as a BPF program.
    KernelFunction(Function),
    /// The text of `/proc/kallsyms`.
    KernelSymbols(&'a [u8]),
    /// simpleperf's unwinding result for the next sample: whether unwinding failed, and the
    /// sample's registers and stack if they were kept.
    Unwinding(bool, Option<UserState<'a>>),
    /// Nothing of use to a profile.
    Other,
}

/// Reads a perf.data file of perf or simpleperf, and yields its records in time order. The unwinder
/// crate turns them into stacks.
pub struct ForeignFile<R> {
    /// The recording's header. Its `start` is zero, except that simpleperf gives `start.realtime`.
    pub header: Header,
    /// The program that wrote the file.
    pub dialect: Dialect,
    /// What the file says about each DSO, by the path in its MMAP records.
    pub listings: HashMap<String, Listing>,
    /// The nanoseconds to add, with wrapping, to a record's time to get `CLOCK_REALTIME`, if the
    /// file says.
    pub realtime_offset: Option<u64>,
    /// Whether the sampled registers are those of `header.arch` or of its 32-bit counterpart. If
    /// not, the file is from an architecture that cannot be unwound.
    pub has_known_arch: bool,
    /// Whether the kernel's symbols and all build ids are known before the first sample is read.
    pub describes_first: bool,
    /// The most frames that the kernel would put in a call chain.
    pub max_chain: usize,
    /// Whether the file ends before all of its feature sections.
    lacks_features: bool,
    /// Whether a sample has been read yet. simpleperf can sample other events beside a hardware
    /// trace.
    has_samples: bool,
    has_hardware_trace: bool,
    records: RecordReader<R>,
    events: EventTable,
    rounds: Rounds,
    /// The time of the last record that had one.
    time: u64,
    record: RawRecord,
    weights: Vec<Weight>,
}

impl<R: Read + Seek> ForeignFile<R> {
    /// Reads the file's header, attributes and feature sections.
    pub fn open(mut input: R) -> Result<Self, ReadError> {
        let sections = Sections::read(&mut input)?;
        let mut header = Header { is_imported: true, ..sections.header() };
        let Sections { dialect, data_section, attributes, ids, features, is_truncated } = sections;
        if dialect == Dialect::Simpleperf {
            simpleperf::describe(&features, &mut header);
        } else if features.0.contains_key(&features::AUXTRACE) {
            return Err(hardware_trace());
        } else if features.0.contains_key(&features::DIR_FORMAT) {
            return Err(directory_format());
        }
        let arch = features.arch();
        // Register 32 is arm64's pc. No other supported architecture samples that number.
        let has_arm64_pc = attributes.iter().any(|it| it.layout.register_mask >> 32 & 1 == 1);
        if arch.is_none() && has_arm64_pc {
            header.arch = Arch::Arm64;
        }
        let has_known_arch = arch.is_none_or(|name| Arch::from_name(&name).is_some());
        let max_chain = attributes.iter().map(|it| it.max_chain).max().unwrap_or(0);
        let events = EventTable::new(attributes, ids, &mut header.events);
        header.is_untimed = !events.all_have(field::TIME);
        Ok(Self {
            header,
            dialect,
            listings: simpleperf::listings(&features),
            realtime_offset: features.realtime_offset(),
            has_known_arch,
            describes_first: dialect == Dialect::Perf && data_section.size.is_some(),
            max_chain,
            lacks_features: is_truncated,
            has_samples: false,
            has_hardware_trace: false,
            records: RecordReader::new(input, data_section)?,
            events,
            rounds: Default::default(),
            time: Default::default(),
            record: Default::default(),
            weights: Default::default(),
        })
    }

    /// Whether the file was cut short. The answer is final only once [`Self::read`] has returned
    /// `None`.
    pub fn is_truncated(&self) -> bool {
        self.lacks_features || self.records.is_truncated
    }

    /// Goes back to the first record.
    pub fn rewind(&mut self) -> io::Result<()> {
        (self.rounds, self.time) = Default::default();
        self.events.rewind();
        self.records.rewind()
    }

    /// The next record of a simpleperf file, which is already in time order. A record that is too
    /// large for a 16-bit size is stored, with its header, in SPLIT records, which are joined here.
    fn next_of_simpleperf(&mut self) -> Result<Option<RawRecord>, ReadError> {
        let mut whole = Vec::new();
        while let Some(piece) = self.records.next()? {
            match piece.kind() {
                user_kind::SPLIT if whole.len() > MAX_RECORD_SIZE => return Err(piece.damaged()),
                user_kind::SPLIT => whole.extend_from_slice(piece.payload().0),
                user_kind::SPLIT_END => {
                    return Ok(Some(RawRecord { bytes: whole.into(), ..piece }));
                }
                _ => return Ok(Some(piece)),
            }
        }
        Ok(None)
    }

    /// The next record of a perf file, sorted into time order by rounds.
    fn next_of_perf(&mut self) -> Result<Option<RawRecord>, ReadError> {
        loop {
            if let Some(record) = self.rounds.pop() {
                return Ok(Some(record));
            }
            let Some(record) = self.records.next()? else {
                self.rounds.end();
                return Ok(self.rounds.pop());
            };
            match record.kind() {
                user_kind::FINISHED_ROUND => self.rounds.end_round(),
                user_kind::START.. => self.rounds.push(0, record),
                _ => {
                    let time = self.events.find(&record.bytes).1.find_time(&record.bytes);
                    self.time = time.unwrap_or(self.time);
                    self.rounds.push(self.time, record);
                }
            }
        }
    }

    /// The next entry, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Entry<'_>>, ReadError> {
        let is_perfs = self.dialect == Dialect::Perf;
        let next = if is_perfs { self.next_of_perf() } else { self.next_of_simpleperf() };
        let Some(next) = next? else {
            let is_only_a_trace = self.has_hardware_trace && !self.has_samples;
            return if is_only_a_trace { Err(only_a_hardware_trace()) } else { Ok(None) };
        };
        self.record = next;
        let (record, mut payload) = (&self.record, self.record.payload());
        let entry = match record.kind() {
            kind::LOST_SAMPLES if record.flags() & misc::LOST_SAMPLES_BPF == 0 => {
                payload.u64().map(Entry::LostSamples)
            }
            kind::KSYMBOL => decode_ksymbol(payload).map(Entry::KernelFunction),
            kind::CALLCHAIN_DEFERRED => {
                return Err(ReadError::Invalid(
                    "its call chains are deferred, and those cannot be read; record without `defer`"
                        .to_owned(),
                ));
            }
            ..user_kind::START => {
                let (index, layout) = self.events.find(&record.bytes);
                let mut decoded = layout.decode(&record.bytes).map_err(|_| record.damaged())?;
                if is_dummy_time(decoded.time) {
                    decoded.time = 0;
                }
                if !decoded.raw_data.is_empty()
                    && let Some(event) = self.events.header_index(index)
                    && self.header.events.get(event).is_some_and(EventType::is_off_cpu_total)
                {
                    decoded.unpack_off_cpu_data().ok_or_else(|| record.damaged())?;
                }
                Some(match &decoded.body {
                    Body::Sample(sample) => {
                        self.has_samples = true;
                        self.weights.clear();
                        if is_perfs && self.events.has_counters(index) {
                            self.weights.extend(self.events.growth(
                                index,
                                decoded.tid,
                                &record.bytes,
                            ));
                        } else {
                            self.weights.extend(self.events.weight(index, sample.period));
                        }
                        Entry::Sample(decoded, &self.weights)
                    }
                    Body::Fork { .. } if is_synthesized(record) => Entry::Existing(decoded),
                    _ => Entry::SideBand(decoded),
                })
            }
            user_kind::AUXTRACE | user_kind::AUXTRACE_INFO if is_perfs => {
                return Err(hardware_trace());
            }
            user_kind::AUXTRACE | user_kind::AUXTRACE_INFO => {
                self.has_hardware_trace = true;
                Some(Entry::Other)
            }
            user_kind::HEADER_BUILD_ID => {
                features::build_ids(&record.bytes).next().map(|(name, id)| Entry::BuildId(name, id))
            }
            user_kind::KERNEL_SYMBOLS => counted(&mut payload).map(Entry::KernelSymbols),
            user_kind::UNWINDING_RESULT => simpleperf::unwinding_result(payload)
                .map(|(has_failed, state)| Entry::Unwinding(has_failed, state)),
            user_kind::EVENT_IDS => {
                let _count = payload.u64();
                while let (Some(index), Some(id)) = (payload.u64(), payload.u64()) {
                    self.events.add_id(index, id);
                }
                Some(Entry::Other)
            }
            _ => Some(Entry::Other),
        };
        entry.map(Some).ok_or_else(|| record.damaged())
    }
}

/// Decodes the payload of a `PERF_RECORD_KSYMBOL`.
fn decode_ksymbol(mut payload: Cursor<'_>) -> Option<Function> {
    let (start, size, _kind) = (payload.u64()?, payload.u32()?, payload.u32()?);
    Some(Function { name: payload.text()?, start, size: size.into() })
}

/// Whether perf synthesized this FORK. Newer versions set a flag. All versions leave the time
/// field, which follows the four ids, at 0.
fn is_synthesized(fork: &RawRecord) -> bool {
    fork.flags() & misc::FORK_EXEC != 0
        || fork.payload().words(3).and_then(|it| it.get(2)) == Some(0)
}

fn hardware_trace() -> ReadError {
    ReadError::Invalid(
        "it holds a hardware trace (Intel PT, CoreSight or SPE), which cannot be read; make samples of it with `perf inject --itrace --strip`"
            .to_owned(),
    )
}

fn only_a_hardware_trace() -> ReadError {
    ReadError::Invalid(
        "it holds a hardware trace (CoreSight or SPE) and no samples; give it to `simpleperf inject`, or record with -e cpu-clock"
            .to_owned(),
    )
}

fn directory_format() -> ReadError {
    ReadError::Invalid(
        "it is in perf's directory format, which cannot be read; record without --threads, or convert the output of `perf script`"
            .to_owned(),
    )
}

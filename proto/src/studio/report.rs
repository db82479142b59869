//! A whole file in memory, and its encoding as length-prefixed records.
//!
//! Neither reading nor writing can stream. Studio needs the samples sorted by start time,
//! simpleperf does not write them in that order, and the symbols come last.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};

use prost::Message;

use super::schema::{self, CallChainEntry, Record, RecordData, UnwindingResult};
use crate::ReadError;
use crate::decode_limits::DecodeBudget;

const MAGIC: &[u8] = b"SIMPLEPERF";
const VERSION: [u8; 2] = [1, 0];
/// The limit for one record, in bytes. The largest real ones hold the sampled symbols of one
/// library.
const MAX_RECORD_SIZE: u32 = 64 << 20;

pub type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// Whether `start`, the first bytes of a file, looks like an Android Studio profile.
pub fn recognizes(start: &[u8]) -> bool {
    // The version's high byte is 0, which rules out a text that starts with the same word.
    start.starts_with(MAGIC) && start.get(MAGIC.len() + 1) == Some(&0)
}

/// The content of a file, with its call chains and their entries interned.
#[derive(Default)]
pub struct Report {
    pub meta_info: schema::MetaInfo,
    pub thread_events: Vec<ThreadEvent>,
    pub chains: IndexSet<CallChain>,
    pub entries: IndexSet<CallChainEntry>,
    /// The images and their symbols, by `file_id`.
    pub files: BTreeMap<u32, schema::File>,
    /// The threads, by tid.
    pub threads: BTreeMap<u32, schema::Thread>,
    pub lost: u64,
    /// Whether the file that was read lacks the zero length that ends it.
    pub is_truncated: bool,
}

/// A sample or a context switch of one thread. `time` is in nanoseconds.
#[derive(Clone, Copy)]
pub struct ThreadEvent {
    pub time: u64,
    pub tid: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// `chain` indexes [`Report::chains`].
    Sample {
        event: u32,
        event_count: u64,
        chain: usize,
    },
    Switch {
        on: bool,
    },
}

#[derive(PartialEq, Eq, Hash)]
pub struct CallChain {
    /// Indexes of [`Report::entries`], leaf first.
    pub entries: Box<[u32]>,
    pub result: Option<UnwindingResult>,
}

/// Up to `size` bytes: fewer if `input` ends first.
fn take(input: &mut impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size.min(1 << 16));
    input.take(size as u64).read_to_end(&mut bytes).map(|_| bytes)
}

impl Report {
    /// The index of the chain, which is added if it is new.
    pub fn chain(&mut self, entries: &[CallChainEntry], result: Option<UnwindingResult>) -> usize {
        let entries = entries.iter().map(|&it| self.entries.insert_full(it).0 as u32).collect();
        self.chains.insert_full(CallChain { entries, result }).0
    }

    /// Reads a whole file, and sorts its samples and context switches by time.
    pub fn read(mut input: impl Read, budget: &mut DecodeBudget) -> Result<Self, ReadError> {
        let start = take(&mut input, MAGIC.len() + VERSION.len())?;
        let invalid = |text: &str| Err(ReadError::Invalid(text.to_owned()));
        match start.strip_prefix(MAGIC) {
            Some([] | [_]) => return Err(ReadError::TooShort),
            Some(version) if version == VERSION => {}
            Some(_) => {
                return invalid(
                    "its version of Android Studio's format is not 1; convert the perf.data that it was made from",
                );
            }
            None => {
                return invalid(
                    "it does not start with SIMPLEPERF, as Android Studio's samples do; check --input-format",
                );
            }
        }
        let (mut report, mut offset) = (Self::default(), start.len() as u64);
        report.is_truncated = loop {
            let damaged = |cause| ReadError::Damaged { offset, cause };
            let size = match take(&mut input, 4)?.try_into().map(u32::from_le_bytes) {
                Ok(0) => break false,
                Ok(size @ ..=MAX_RECORD_SIZE) => size as usize,
                Ok(_) => return Err(damaged("a record claims to be larger than 64 MB")),
                Err(_) => break true,
            };
            let bytes = take(&mut input, size)?;
            if bytes.len() < size {
                break true;
            }
            let record =
                Record::decode(&bytes[..]).map_err(|_| damaged("a record cannot be decoded"))?;
            budget.spend(record.data.map_or(0, |data| report.add(data)))?;
            offset += 4 + size as u64;
        };
        report.thread_events.sort_by_key(|it| it.time);
        Ok(report)
    }

    /// Adds a record, and returns about how many bytes of memory that took.
    fn add(&mut self, data: RecordData) -> usize {
        let mut size = size_of::<ThreadEvent>();
        match data {
            RecordData::Sample(sample) => {
                let known = (self.chains.len(), self.entries.len());
                let chain = self.chain(&sample.callchain, sample.unwinding_result);
                if chain == known.0 {
                    size += size_of::<CallChain>() + size_of::<u32>() * sample.callchain.len();
                    size += size_of::<CallChainEntry>() * (self.entries.len() - known.1);
                }
                let (event, event_count) = (sample.event_type_id, sample.event_count);
                let kind = Kind::Sample { event, event_count, chain };
                self.thread_events.push(ThreadEvent {
                    time: sample.time,
                    tid: sample.thread_id as u32,
                    kind,
                });
            }
            RecordData::ContextSwitch(schema::ContextSwitch { switch_on, time, thread_id }) => {
                let kind = Kind::Switch { on: switch_on };
                self.thread_events.push(ThreadEvent { time, tid: thread_id, kind });
            }
            RecordData::File(file) => {
                size += file.encoded_len() + size_of_val(&file.symbol[..]);
                self.files.insert(file.id, file);
            }
            RecordData::Thread(thread) => {
                size += thread.thread_name.len();
                self.threads.insert(thread.thread_id, thread);
            }
            RecordData::Lost(lost) => self.lost = lost.lost_count,
            RecordData::MetaInfo(meta_info) => self.meta_info = meta_info,
        }
        size
    }

    /// Writes the records in the order that simpleperf uses, except that samples and context
    /// switches are sorted by time.
    pub fn write(mut self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        out.write_all(&[MAGIC, &VERSION].concat())?;
        self.thread_events.sort_by_key(|it| it.time);
        let samples = self.thread_events.iter().filter(|it| matches!(it.kind, Kind::Sample { .. }));
        let lost =
            schema::LostSituation { sample_count: samples.count() as u64, lost_count: self.lost };
        let records = std::iter::once(RecordData::MetaInfo(self.meta_info.clone()))
            .chain(self.thread_events.iter().map(|thread_event| self.record(thread_event)))
            .chain([RecordData::Lost(lost)])
            .chain(self.files.values().cloned().map(RecordData::File))
            .chain(self.threads.values().cloned().map(RecordData::Thread));
        for data in records {
            let bytes = Record { data: Some(data) }.encode_to_vec();
            out.write_all(&(bytes.len() as u32).to_le_bytes())?;
            out.write_all(&bytes)?;
        }
        out.write_all(&0_u32.to_le_bytes())?;
        out.flush()
    }

    fn record(&self, &ThreadEvent { time, tid, kind }: &ThreadEvent) -> RecordData {
        match kind {
            Kind::Switch { on } => RecordData::ContextSwitch(schema::ContextSwitch {
                switch_on: on,
                time,
                thread_id: tid,
            }),
            Kind::Sample { event, event_count, chain } => {
                let CallChain { entries, result } = &self.chains[chain];
                RecordData::Sample(schema::Sample {
                    time,
                    thread_id: tid as i32,
                    callchain: entries.iter().map(|&it| self.entries[it as usize]).collect(),
                    event_count,
                    event_type_id: event,
                    unwinding_result: *result,
                })
            }
        }
    }
}

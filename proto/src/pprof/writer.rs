//! Sums samples, and writes them as a gzipped pprof profile.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use super::sample_types::{self, SampleType, ValueIndexes};
use super::tables::{MAX_VARINT, Tables};
use super::{SIGNATURE, key, labels, schema};
use crate::labels::LabelsId;
use crate::memory::{NAMED_ENTRY, hashed};
use crate::{Event, EventType, Header, Loss, Sample, Stack, Thread, Writer};

/// The caches are cleared at this size, because a reader may keep making new `Shared` ids.
const MAX_CACHED: usize = 1 << 20;

/// Which frames to add at the root of each stack for its process and thread, as instrumentsToPprof
/// does.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    /// Whether to add a frame with the process's name.
    pub process: bool,
    /// Whether to add a frame with the thread's name.
    pub thread: bool,
    /// Whether those frames also show the pid and the tid.
    pub ids: bool,
    /// Extra text to append to the frames of processes, each with the pid that it is for.
    pub tags: Vec<(u32, String)>,
    /// Whether the labels `pid` and `tid` are strings, as in instrumentsToPprof, rather than
    /// numbers.
    pub labels_ids_as_text: bool,
}

impl Roots {
    /// The names of the root frames for `thread`, innermost first.
    fn names(&self, thread: &Thread) -> impl Iterator<Item = String> {
        let inner = self.thread.then(|| match self.ids {
            true => format!("{} [tid: {:#x}]", thread.name, thread.tid),
            false => thread.name.clone(),
        });
        let outer = self.process.then(|| {
            let (pid, mut name) = (thread.process.pid, thread.process.name.clone());
            name.extend(self.ids.then(|| format!(" [pid: {pid}]")));
            name.extend(self.tags.iter().find(|it| it.0 == pid).map(|it| format!(" [{}]", it.1)));
            name
        });
        [inner, outer].into_iter().flatten().filter(|it| !it.is_empty())
    }
}

/// Writes a pprof profile. Nothing is written until [`Writer::finish`], and memory grows with the
/// number of distinct stacks.
pub struct PprofWriter<W> {
    out: W,
    header: Header,
    roots: Roots,
    sample_types: Vec<SampleType>,
    /// The value indexes of each event in the header.
    value_indexes: Vec<ValueIndexes>,
    tables: Tables,
    /// The encoded locations and labels of each pprof sample.
    rows: IndexSet<Box<[u8]>, RandomState>,
    /// The total length of `rows`.
    row_bytes: usize,
    /// Those of each row in turn, one for each sample type.
    values: Vec<i64>,
    /// The index of a row's first value, by the id of the stack and by the labels.
    row_cache: HashMap<(u64, LabelsId), usize>,
    label_cache: HashMap<LabelsId, Vec<schema::Label>>,
    /// The location id for each frame id.
    location_cache: HashMap<u64, u64>,
    span: Option<Range<u64>>,
    lost: u64,
}

impl<W: Write> PprofWriter<W> {
    /// Creates a writer for the events in `header`.
    pub fn new(out: W, header: &Header, roots: Roots) -> Self {
        let (sample_types, value_indexes) = sample_types::for_events(header);
        Self {
            out,
            header: header.clone(),
            roots,
            sample_types,
            value_indexes,
            tables: Tables::default(),
            rows: IndexSet::default(),
            row_bytes: 0,
            values: Vec::new(),
            row_cache: HashMap::default(),
            label_cache: HashMap::default(),
            location_cache: HashMap::default(),
            span: None,
            lost: 0,
        }
    }

    /// Returns the output stream.
    pub fn into_inner(self) -> W {
        self.out
    }

    /// How many distinct samples the profile has.
    pub(crate) fn rows(&self) -> usize {
        self.rows.len()
    }

    /// An upper estimate of the profile's size before it is compressed.
    pub(crate) fn encoded_size(&self) -> usize {
        self.row_bytes
            + (self.rows.len() + self.values.len()) * MAX_VARINT
            + self.tables.encoded_size()
    }

    /// Sets the time that the profile covers, which is otherwise that of its samples.
    pub(crate) fn set_span(&mut self, span: Range<u64>) {
        self.span = Some(span);
    }

    pub(crate) fn add(&mut self, sample: &Sample) -> io::Result<()> {
        if sample.count == 0 {
            return Ok(());
        }
        let indexes = *self.value_indexes.get(sample.event).ok_or(io::ErrorKind::InvalidInput)?;
        let cache_key = (sample.stack.id(), sample.labels_id());
        let row = self.row_cache.get(&cache_key).copied().unwrap_or_else(|| {
            if self.row_cache.len().max(self.location_cache.len()) >= MAX_CACHED {
                (self.row_cache, self.location_cache, self.label_cache) = Default::default();
                self.tables.clear_caches();
            }
            let row = self.row(sample);
            *self.row_cache.entry(cache_key).or_insert(row)
        });
        let counted = indexes.count.map(|index| (index, sample.count));
        for (index, value) in counted.into_iter().chain([(indexes.period, sample.period)]) {
            let total = &mut self.values[row + index];
            *total = total.saturating_add_unsigned(value);
        }
        let span = self.span.get_or_insert(sample.time..sample.end());
        *span = span.start.min(sample.time)..span.end.max(sample.end());
        Ok(())
    }

    fn row(&mut self, sample: &Sample) -> usize {
        let Sample { thread, stack, .. } = sample;
        let mut entry = schema::Sample::default();
        entry.locations.reserve(stack.frames.len() + 1);
        for frame in &stack.frames {
            let known = self.location_cache.entry(frame.id());
            entry.locations.push(*known.or_insert_with(|| self.tables.location(frame)));
        }
        if stack.verdict.is_cut() {
            entry.locations.push(self.tables.named(Stack::TRUNCATED));
        }
        entry.locations.extend(self.roots.names(thread).map(|name| self.tables.named(&name)));
        let labels = self.label_cache.entry(sample.labels_id()).or_insert_with(|| {
            let labels = labels::of_sample(sample, self.roots.labels_ids_as_text);
            labels.iter().map(|label| self.tables.label(label)).collect()
        });
        entry.labels = labels.clone();
        let (row, is_new) = self.rows.insert_full(entry.encode_to_vec().into());
        if is_new {
            self.row_bytes += self.rows[row].len();
            self.values.resize(self.rows.len() * self.sample_types.len(), 0);
        }
        row * self.sample_types.len()
    }

    fn value_type(&mut self, sample_type: &SampleType) -> schema::ValueType {
        let [name, unit] = [&sample_type.name, &sample_type.unit].map(|it| self.tables.string(it));
        schema::ValueType { name, unit }
    }

    /// The profile's period, duration and comments, for a recording that did not come from pprof.
    fn new_metadata(&mut self) -> schema::Profile {
        let shown =
            self.value_indexes.first().map(|indexes| self.sample_types[indexes.period].clone());
        let period_type = shown.map(|sample_type| self.value_type(&sample_type));
        let period = self.header.events.first().map_or(0, EventType::usual_period);
        let lost = (self.lost > 0).then(|| format!("Lost samples: {}", self.lost));
        let comments = [SIGNATURE].into_iter().chain(lost.as_deref());
        let span = self.span.clone().filter(|_| !self.header.is_untimed);
        schema::Profile {
            default_sample_type: period_type.map_or(0, |it| it.name),
            period_type,
            period,
            duration_nanos: span.map_or(0, |it| it.end - it.start),
            comments: comments.map(|it| self.tables.string(it)).collect(),
            ..Default::default()
        }
    }

    /// The profile's period, duration and comments, as they were in the pprof file that was read.
    fn original_metadata(&mut self) -> schema::Profile {
        let value = |key| self.header.value(key).unwrap_or_default();
        let mut string = |key| self.tables.string(value(key));
        let period_type =
            schema::ValueType { name: string(key::PERIOD_TYPE), unit: string(key::PERIOD_UNIT) };
        schema::Profile {
            default_sample_type: string(key::DEFAULT_TYPE),
            drop_frames: string(key::DROP_FRAMES),
            keep_frames: string(key::KEEP_FRAMES),
            doc_url: string(key::DOC_URL),
            period_type: Some(period_type),
            period: value(key::PERIOD).parse().unwrap_or(0),
            duration_nanos: value(key::DURATION).parse().unwrap_or(0),
            comments: value(key::COMMENTS).lines().map(|it| self.tables.string(it)).collect(),
            ..Default::default()
        }
    }
}

fn write_field(out: &mut impl Write, key: u8, parts: &[&[u8]]) -> io::Result<()> {
    let mut start = [key; 1 + MAX_VARINT];
    let length = parts.iter().map(|it| it.len()).sum();
    prost::encode_length_delimiter(length, &mut &mut start[1..])?;
    out.write_all(&start[..1 + prost::length_delimiter_len(length)])?;
    parts.iter().try_for_each(|part| out.write_all(part))
}

impl<W: Write> Writer for PprofWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.add(sample)?,
            Event::Loss { loss: Loss::RingFull(count) | Loss::Shed(count), .. } => {
                self.lost = self.lost.saturating_add(*count)
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        size_of_val(&self.values[..]) as u64
    }

    fn memory(&self) -> usize {
        self.row_bytes
            + size_of_val(&self.values[..])
            + self.rows.len() * hashed::<[usize; 4]>()
            + self.row_cache.len() * hashed::<[u64; 5]>()
            + self.label_cache.len() * NAMED_ENTRY
            + self.location_cache.len() * hashed::<[u64; 2]>()
            + self.tables.memory()
    }

    /// Writes the profile. The samples go last, so that a truncated file can still be read.
    fn finish(&mut self) -> io::Result<()> {
        let is_copy = self.header.value(key::SAMPLE_TYPES).is_some();
        let mut profile = if is_copy { self.original_metadata() } else { self.new_metadata() };
        profile.time_nanos = self.header.start.realtime;
        profile.sample_types =
            self.sample_types.clone().iter().map(|it| self.value_type(it)).collect();
        let strings = std::mem::take(&mut self.tables).finish(&mut profile);
        let mut out = BufWriter::new(GzEncoder::new(&mut self.out, Compression::new(3)));
        out.write_all(&profile.encode_to_vec())?;
        for string in strings {
            write_field(&mut out, schema::STRING, &[string.as_bytes()])?;
        }
        let (mut values, mut encoded) = (schema::Sample::default(), Vec::new());
        for (row, entry) in self.rows.drain(..).enumerate() {
            let count = self.sample_types.len();
            self.values[row * count..][..count].clone_into(&mut values.values);
            encoded.clear();
            values.encode(&mut encoded)?;
            write_field(&mut out, schema::SAMPLE, &[&entry, &encoded])?;
        }
        out.into_inner()?.finish()?.flush()
    }
}

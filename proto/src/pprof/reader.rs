//! Reads pprof profiles. Each pprof sample becomes one sample for each event that it has a value
//! for.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use prost::Message;

use super::sample_types::{self, SampleType, ValueIndexes};
use super::schema::{self, FieldError};
use super::{SIGNATURE, key, labels};
use crate::decode_limits::{self, DecodeBudget};
use crate::{
    Event, Frame, Header, ImageKind, Label, Line, Mapping, OffCpu, Rate, ReadError, Reader, Sample,
    Shared, Source, Synthesizer, Thread, synthetic,
};

const MAX_SAMPLE_TYPES: usize = 256;
/// The limit for one encoded sample or table entry, in bytes. Two bytes can decode to 32.
const MAX_ENTRY_SIZE: usize = 16 << 20;
/// The limit for the functions in one stack, inlined ones included. A stack can repeat a location
/// that has many.
const MAX_STACK_FUNCTIONS: u64 = 1_000_000;
/// The nanoseconds that count as one sample, if the file gives no period.
const USUAL_PERIOD: u64 = 1_000_000;

/// Whether `start`, the first bytes of a decompressed file, looks like a pprof profile.
pub fn recognizes(start: &[u8]) -> bool {
    let (mut offset, mut types, mut others) = (0, 0, 0);
    loop {
        let (key, content) = match schema::field(start, offset) {
            Ok(field) => field,
            // Some programs write the sample types last.
            Err(error) => {
                return error == FieldError::Truncated && (types.min(others) > 0 || others > 1000);
            }
        };
        offset = content.end;
        if key != schema::SAMPLE_TYPE {
            others += 1;
        } else if schema::ValueType::decode(&start[content]).is_ok_and(|it| it.name | it.unit != 0)
        {
            types += 1;
        } else {
            return false;
        }
    }
}

/// Loads a whole decompressed profile, and returns a reader of its samples.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let mut reader = PprofReader { file: decode_limits::read_whole(source)?, ..Default::default() };
    let profile = reader.first_pass()?;
    reader.describe(&profile)?;
    reader.build_frames(&profile)?;
    Ok(Box::new(reader))
}

#[derive(Default)]
struct PprofReader {
    file: Vec<u8>,
    header: Header,
    strings: Vec<Arc<str>>,
    /// The byte ranges in `file` of the pprof samples that have not been read yet.
    rows: VecDeque<Range<usize>>,
    /// The samples made from the last pprof sample that have not been returned yet.
    waiting: VecDeque<Sample>,
    sample_type_count: usize,
    /// The value indexes of each event in the header.
    value_indexes: Vec<ValueIndexes>,
    /// The frames, by location id.
    frames: HashMap<u64, Shared<Frame>>,
    label_sets: HashMap<Vec<schema::Label>, LabelSet>,
    synthesizer: Synthesizer,
    budget: DecodeBudget,
    is_truncated: bool,
}

/// A sample's labels, with the thread and the off-CPU state that they describe.
#[derive(Clone)]
struct LabelSet {
    thread: Shared<Thread>,
    labels: Option<Shared<Vec<Label>>>,
    off_cpu: OffCpu,
}

fn damaged(offset: usize, cause: &'static str) -> ReadError {
    ReadError::Damaged { offset: offset as u64, cause }
}

impl PprofReader {
    /// Finds the byte ranges of the samples, and decodes the string table and all other fields.
    fn first_pass(&mut self) -> Result<schema::Profile, ReadError> {
        let (mut profile, mut offset) = (schema::Profile::default(), 0);
        while offset < self.file.len() {
            let (key, content) = match schema::field(&self.file, offset) {
                Ok(field) => field,
                Err(FieldError::Truncated) => break,
                Err(FieldError::Invalid) => return Err(damaged(offset, "pprof has no such field")),
            };
            let (end, size) = (content.end, content.len());
            match key {
                schema::STRING => {
                    self.budget.spend(size + 2 * size_of::<Arc<str>>())?;
                    self.strings.push(String::from_utf8_lossy(&self.file[content]).into());
                }
                _ if size > MAX_ENTRY_SIZE => {
                    return Err(damaged(offset, "an entry is larger than 16 MB"));
                }
                schema::SAMPLE => {
                    self.budget.spend(size_of_val(&content))?;
                    self.rows.push_back(content);
                }
                _ => {
                    // Charge the most memory that decoding the entry can take.
                    self.budget.spend(size_of::<schema::Mapping>() + 8 * size)?;
                    profile
                        .merge(&self.file[offset..end])
                        .map_err(|_| damaged(offset, "a table's entry cannot be decoded"))?;
                }
            }
            offset = end;
        }
        self.is_truncated = offset < self.file.len();
        Ok(profile)
    }

    /// Handles a reference to an entry that does not exist. A truncated file gets `substitute`, and
    /// any other file an error.
    fn lacks<T>(&self, what: &str, id: u64, substitute: T) -> Result<T, ReadError> {
        let cause = || format!("it refers to {what} {id}, which it lacks; try another copy of it");
        if self.is_truncated { Ok(substitute) } else { Err(ReadError::Invalid(cause())) }
    }

    fn text(&self, index: u64) -> Result<Arc<str>, ReadError> {
        match usize::try_from(index).ok().and_then(|it| self.strings.get(it)) {
            Some(text) => Ok(Arc::clone(text)),
            None => self.lacks("string", index, Arc::default()),
        }
    }

    fn copy(&mut self, index: u64) -> Result<String, ReadError> {
        self.budget.copy(&self.text(index)?)
    }

    fn sample_type(&mut self, entry: &schema::ValueType) -> Result<SampleType, ReadError> {
        Ok(SampleType { name: self.copy(entry.name)?, unit: self.copy(entry.unit)? })
    }

    fn describe(&mut self, profile: &schema::Profile) -> Result<(), ReadError> {
        self.sample_type_count = profile.sample_types.len();
        if self.is_truncated && (self.rows.is_empty() || self.strings.len() < 3) {
            let cause = "it is cut short before its samples or its names; try another copy of it";
            return Err(ReadError::Invalid(cause.to_owned()));
        } else if !(1..=MAX_SAMPLE_TYPES).contains(&self.sample_type_count) {
            return Err(ReadError::Invalid(format!(
                "it has {} sample types, and must have 1 to {MAX_SAMPLE_TYPES}; try another copy of it",
                self.sample_type_count
            )));
        }
        let sample_types = profile.sample_types.iter().map(|it| self.sample_type(it));
        let sample_types = sample_types.collect::<Result<Vec<_>, _>>()?;
        let period_type = self.sample_type(&profile.period_type.unwrap_or_default())?;
        let default = self.copy(profile.default_sample_type)?;
        self.value_indexes = sample_types::events_of(&sample_types, &default);
        for sample_type in self.value_indexes.iter().map(|indexes| &sample_types[indexes.period]) {
            let mut event = sample_type.event();
            if *sample_type == period_type && profile.period > 0 {
                event.rate = Rate::Period(profile.period);
            }
            self.header.events.push(event);
        }
        let comments = profile.comments.iter().map(|&it| self.copy(it));
        let comments = comments.collect::<Result<Vec<_>, _>>()?;
        let metadata = [
            (
                key::SAMPLE_TYPES,
                sample_types.iter().map(SampleType::title).collect::<Vec<_>>().join("\n"),
            ),
            (key::DEFAULT_TYPE, default),
            (key::PERIOD_TYPE, period_type.name),
            (key::PERIOD_UNIT, period_type.unit),
            (key::PERIOD, profile.period.to_string()),
            (key::DURATION, profile.duration_nanos.to_string()),
            (key::COMMENTS, comments.join("\n")),
            (key::DROP_FRAMES, self.copy(profile.drop_frames)?),
            (key::KEEP_FRAMES, self.copy(profile.keep_frames)?),
            (key::DOC_URL, self.copy(profile.doc_url)?),
        ];
        let metadata = metadata.into_iter().filter(|it| !it.1.is_empty());
        self.header.metadata = metadata.map(|(key, value)| (key.to_owned(), value)).collect();
        self.header.start.realtime = profile.time_nanos;
        self.header.is_imported = !comments.iter().any(|it| it == SIGNATURE);
        (self.header.is_untimed, self.header.cpus) = (true, 1);
        Ok(())
    }

    fn build_frames(&mut self, profile: &schema::Profile) -> Result<(), ReadError> {
        let (mut images, mut mappings) = (HashMap::default(), HashMap::default());
        // The extra entry, with id 0, is for locations that have no mapping.
        for entry in profile.mappings.iter().chain([&schema::Mapping::default()]) {
            let (path, build_id) = (self.copy(entry.path)?, self.copy(entry.build_id)?);
            let image = images.entry((entry.path, entry.build_id)).or_insert_with(|| {
                let path = if path.is_empty() { Synthesizer::NO_LIBRARY } else { &path };
                synthetic::image_from_path(path, hex::decode(&build_id).unwrap_or_default())
            });
            let schema::Mapping { id, start, end, file_offset, .. } = *entry;
            // Assume that addresses equal file offsets. Only the image's program headers could say
            // otherwise.
            let image_start = if image.kind == ImageKind::Kernel { start } else { file_offset };
            let mapping = Mapping { start, end, file_offset, image_start, image: image.clone() };
            mappings.insert(id, Shared::new(mapping));
        }
        let functions: HashMap<_, _> = profile.functions.iter().map(|it| (it.id, it)).collect();
        for location in &profile.locations {
            // pprof itself takes an unknown mapping as none.
            let mapping = mappings.get(&location.mapping).unwrap_or(&mappings[&0]);
            let lines = self.lines(location, &functions)?;
            let frame = self.frame(location.address, mapping, lines)?;
            self.frames.insert(location.id, frame);
        }
        Ok(())
    }

    fn lines(
        &self,
        location: &schema::Location,
        functions: &HashMap<u64, &schema::Function>,
    ) -> Result<Vec<Line>, ReadError> {
        let mut lines = Vec::new();
        for line in location.lines.iter().filter(|it| it.function != 0) {
            let entry = match functions.get(&line.function) {
                Some(&&entry) => entry,
                None => self.lacks("function", line.function, Default::default())?,
            };
            let function =
                self.text(if entry.name == 0 { entry.system_name } else { entry.name })?;
            if !function.is_empty() {
                let number = line.number.try_into().unwrap_or(0);
                lines.push(Line { function, file: self.text(entry.file)?, number });
            }
        }
        Ok(lines)
    }

    fn frame(
        &mut self,
        address: u64,
        mapping: &Shared<Mapping>,
        mut lines: Vec<Line>,
    ) -> Result<Shared<Frame>, ReadError> {
        lines.iter().try_for_each(|it| self.budget.spend(it.function.len() + it.file.len()))?;
        self.budget.spend(size_of::<Frame>() + mapping.image.path.len())?;
        let name = lines.last().map(|it| it.function.to_string());
        if matches!(&lines[..], [only] if only.file.is_empty() && only.number == 0) {
            lines.clear();
        }
        Ok(match name {
            None if mapping.image.path == Synthesizer::NO_LIBRARY => {
                Shared::new(Frame::new(address, None, None))
            }
            Some(name) if address == 0 => {
                self.synthesizer.frame_with_lines(&mapping.image.path, &name, &lines)
            }
            name => synthetic::frame_at(address, mapping, name, lines.into()),
        })
    }

    fn label_set(&mut self, entries: Vec<schema::Label>) -> Result<LabelSet, ReadError> {
        if let Some(known) = self.label_sets.get(&entries) {
            return Ok(known.clone());
        }
        self.budget.spend(entries.len() * (size_of::<schema::Label>() + size_of::<Label>()))?;
        let labels = entries.iter().map(|it| {
            let key = self.copy(it.key)?;
            Ok(match it.text {
                0 => Label::Number { key, value: it.number, unit: self.copy(it.unit)? },
                text => Label::Text { key, value: self.copy(text)? },
            })
        });
        let labels = labels.collect::<Result<Vec<_>, ReadError>>()?;
        let label_set = LabelSet {
            thread: labels::thread(&labels),
            off_cpu: labels::off_cpu(&labels),
            labels: (!labels.is_empty()).then(|| Shared::new(labels)),
        };
        Ok(self.label_sets.entry(entries).or_insert(label_set).clone())
    }

    fn read_row(&mut self, range: Range<usize>) -> Result<(), ReadError> {
        let offset = range.start;
        let row = schema::Sample::decode(&self.file[range])
            .map_err(|_| damaged(offset, "a sample cannot be decoded"))?;
        if row.values.len() != self.sample_type_count {
            return Err(damaged(offset, "a sample does not have one value of each type"));
        } else if row.values.iter().any(|&value| value < 0) {
            return Err(ReadError::negative_value(&format!("the sample at byte {offset}")));
        }
        let frames = row.locations.iter().map(|id| match self.frames.get(id) {
            Some(frame) => Ok(frame.clone()),
            None => self.lacks("location", *id, Shared::new(Frame::new(0, None, None))),
        });
        let frames = frames.collect::<Result<Vec<_>, _>>()?;
        let functions: u64 = frames.iter().map(|it| it.inlined().len() as u64 + 1).sum();
        if functions > MAX_STACK_FUNCTIONS {
            return Err(damaged(offset, "a stack has more than a million frames"));
        }
        let stack = self.synthesizer.stack(&frames);
        let label_set = self.label_set(row.labels)?;
        for (index, (indexes, event)) in
            self.value_indexes.iter().zip(&self.header.events).enumerate()
        {
            let period = row.values[indexes.period] as u64;
            let count = match (indexes.count, event.rate) {
                (Some(count), _) => row.values[count] as u64,
                _ if event.is_off_cpu() => 0,
                (None, Rate::Period(1)) if event.is_clock() => period / USUAL_PERIOD,
                (None, Rate::Period(each)) if event.is_clock() => period / each,
                _ => period,
            };
            if period > 0 || count > 0 {
                self.waiting.push_back(Sample {
                    count: count.max(1),
                    labels: label_set.labels.clone(),
                    off_cpu: event.is_off_cpu().then_some(label_set.off_cpu),
                    ..Sample::new(0, 0, index, period, label_set.thread.clone(), stack.clone())
                });
            }
        }
        Ok(())
    }
}

impl Reader for PprofReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while self.waiting.is_empty()
            && let Some(row) = self.rows.pop_front()
        {
            self.read_row(row)?;
        }
        Ok(self.waiting.pop_front().map(Event::Sample))
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::pprof::{PprofWriter, Roots};
    use crate::{EventType, Writer};

    #[test]
    fn a_small_file_cannot_stand_for_a_huge_stack() {
        let lines = vec![schema::Line { function: 1, number: 0 }; 1001];
        let profile = schema::Profile {
            sample_types: vec![schema::ValueType { name: 1, unit: 1 }],
            locations: vec![schema::Location { id: 1, lines, ..Default::default() }],
            functions: vec![schema::Function { id: 1, name: 1, ..Default::default() }],
            ..Default::default()
        };
        let mut file = profile.encode_to_vec();
        file.extend([schema::STRING, 0, schema::STRING, 1, b'f']);
        for depth in [999, 1000] {
            let sample =
                schema::Sample { locations: vec![1; depth], values: vec![1], labels: vec![] };
            file.push(schema::SAMPLE);
            file.extend(sample.encode_length_delimited_to_vec());
        }
        let mut reader = open(&|| Ok(Box::new(std::io::Cursor::new(file.clone())))).unwrap();
        assert!(reader.read().unwrap().is_some());
        assert!(reader.read().unwrap_err().to_string().contains("more than a million frames"));
    }

    #[test]
    fn an_entry_is_measured_before_it_is_decoded() {
        let mut file = vec![schema::SAMPLE];
        prost::encode_length_delimiter(MAX_ENTRY_SIZE + 1, &mut file).unwrap();
        file.extend(vec![0; MAX_ENTRY_SIZE + 1]);
        let error = PprofReader { file, ..Default::default() }.first_pass().unwrap_err();
        assert!(error.to_string().contains("larger than 16 MB"));
    }

    #[test]
    fn a_damaged_file_is_read_or_refused() {
        let events = vec![EventType::imported("cpu", "nanoseconds"), EventType::off_cpu()];
        let header = Header { events, ..Header::default() };
        let mut writer = PprofWriter::new(Vec::new(), &header, Roots::default());
        let mut synthesizer = Synthesizer::default();
        let frames = ["leaf", "middle", "main"].map(|name| synthesizer.frame("/bin/app", name));
        for index in 0..3 {
            let (thread, stack) =
                (synthesizer.thread(1, "a", 2, "b"), synthesizer.stack(&frames[index..]));
            writer.write(&Event::Sample(Sample::new(0, 0, index % 2, 9, thread, stack))).unwrap();
        }
        writer.finish().unwrap();
        let mut file = Vec::new();
        flate2::read::GzDecoder::new(&writer.into_inner()[..]).read_to_end(&mut file).unwrap();
        assert!(recognizes(&file));
        let read = crate::damage::read_damaged(&file, &Vec::from_iter(0..=255), open);
        assert!((100..1900).contains(&read), "{read}");
    }
}

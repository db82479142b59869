//! Sums the samples of a period into one profile for each event and set of labels.

use std::io;

use foldhash::HashMap;
use indexmap::IndexMap;
use prost::Message;

use super::pyroscope::{self, LabelPair, PushRequest, RawProfileSeries, RawSample};
use crate::memory::hashed;
use crate::pprof::{self, PprofWriter, Roots};
use crate::{Event, EventType, Header, Label, Sample, Shared, Writer, labels};

/// Pyroscope refuses a profile with more distinct samples.
const MAX_ROWS: usize = 16_000;
/// Pyroscope takes 4 MiB, but its limit on the rate never lets more than 2 MiB through at once. The
/// rest is room for the sample that passes this size.
const MAX_BYTES: usize = 3 << 19;

/// The body of a request to Pyroscope's push API.
#[non_exhaustive]
pub struct Request {
    /// The encoded `PushRequest`.
    pub body: Vec<u8>,
    /// How many samples it stands for.
    pub samples: u64,
}

/// Turns a stream of events into [`Request`]s.
pub struct Collector {
    /// Its clocks are kept up to date.
    header: Header,
    own_labels: Vec<Label>,
    /// The time at which the period began.
    start: u64,
    /// The profiles of this period, by event and by the labels of their series.
    profiles: IndexMap<(usize, Vec<Label>), Profile>,
    /// By thread id, event and off-CPU state.
    threads: HashMap<(u64, usize, Option<bool>), Class>,
    samples: u64,
}

/// The index of a sample's profile in `profiles`, and its labels there.
type Class = (usize, Shared<Vec<Label>>);

struct Profile {
    writer: PprofWriter<Vec<u8>>,
    /// Backends take two profiles of a series that start at the same time for copies.
    start: u64,
    samples: u64,
}

impl Collector {
    /// Starts the first period at the start of the recording. `header` must have at least one label.
    pub fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            own_labels: header.labels(),
            start: header.start.monotonic,
            profiles: IndexMap::new(),
            threads: HashMap::default(),
            samples: 0,
        }
    }

    /// How many samples are in no request yet.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// An upper estimate of the bytes that those take.
    pub fn memory(&self) -> usize {
        let profiles: usize = self.profiles.values().map(|it| it.writer.memory()).sum();
        profiles + self.threads.len() * hashed::<[u64; 16]>()
    }

    /// Returns a request if the event has filled a profile. The next one starts where that ends.
    pub fn add(&mut self, event: &Event) -> io::Result<Option<Request>> {
        if let Event::Clocks(clocks) = event {
            self.header.start = *clocks;
        }
        let Event::Sample(sample) = event else { return Ok(None) };
        let (index, labels) = self.classify(sample)?;
        let profile = &mut self.profiles[index];
        profile.writer.add(&Sample { event: 0, labels: Some(labels), ..sample.clone() })?;
        profile.samples += sample.count;
        self.samples += sample.count;
        if profile.writer.rows() < MAX_ROWS && profile.writer.encoded_size() < MAX_BYTES {
            return Ok(None);
        }
        let end = sample.end().max(profile.start + 1);
        let next = self.new_profile(sample.event, end)?;
        let full = std::mem::replace(&mut self.profiles[index], next);
        let labels = self.profiles.keys()[index].1.clone();
        self.request(sample.event, &labels, full, end).map(Some)
    }

    /// Ends the period at `time`, and starts the next.
    pub fn finish_period(&mut self, time: u64) -> io::Result<Vec<Request>> {
        self.threads.clear();
        let profiles = std::mem::take(&mut self.profiles);
        let latest = profiles.values().map(|it| it.start).fold(self.start, u64::max);
        self.start = time.max(latest + 1);
        let sampled = profiles.into_iter().filter(|it| it.1.samples > 0);
        sampled.map(|((event, labels), it)| self.request(event, &labels, it, self.start)).collect()
    }

    /// A backend keeps a series for each value of each label, so ids and the names of threads are
    /// left out.
    fn classify(&mut self, sample: &Sample) -> io::Result<Class> {
        let key = (sample.thread.id(), sample.event, sample.off_cpu.map(|it| it.preempted));
        if let Some(known) = self.threads.get(&key) {
            return Ok(known.clone());
        }
        let series = (sample.event, labels::with_process(&self.own_labels, sample));
        let index = match self.profiles.get_index_of(&series) {
            Some(index) => index,
            None => {
                let profile = self.new_profile(sample.event, self.start)?;
                self.profiles.insert_full(series, profile).0
            }
        };
        let name = match sample.thread.process.name.as_str() {
            "" => "unknown",
            // As in kworker/3:1, the rest is the number of a CPU.
            name if labels::is_of_kernel_thread(sample) => name.split('/').next().unwrap_or(name),
            name => name,
        };
        let labels = Shared::new(pprof::labels::of_process_name(name, sample.off_cpu));
        Ok(self.threads.entry(key).or_insert((index, labels)).clone())
    }

    fn new_profile(&self, event: usize, start: u64) -> io::Result<Profile> {
        let event = self.header.events.get(event).ok_or(io::ErrorKind::InvalidInput)?;
        // Pyroscope refuses a dash in a sample type, and its queries split at colons.
        let renamed = match event {
            _ if event.is_clock() => event.clone(),
            _ if event.is_off_cpu() => EventType::imported(pyroscope::OFF_CPU, "nanoseconds"),
            _ => EventType { name: profile_name(event), ..event.clone() },
        };
        let header = Header {
            events: vec![renamed],
            start: self.header.start.at(start),
            ..Header::default()
        };
        let writer = PprofWriter::new(Vec::new(), &header, Roots::default());
        Ok(Profile { writer, start, samples: 0 })
    }

    fn request(
        &mut self,
        event: usize,
        labels: &[Label],
        Profile { mut writer, start, samples }: Profile,
        end: u64,
    ) -> io::Result<Request> {
        self.samples -= samples;
        writer.set_span(start..end);
        writer.finish()?;
        let name = Label::text(pyroscope::NAME, profile_name(&self.header.events[event]));
        let pair = |it: &Label| LabelPair { name: it.key().to_owned(), value: it.value() };
        let series = RawProfileSeries {
            labels: [&name].into_iter().chain(labels).map(pair).collect(),
            sample: RawSample { raw_profile: writer.into_inner(), id: pyroscope::random_id() },
        };
        Ok(Request { body: PushRequest { series }.encode_to_vec(), samples })
    }
}

fn profile_name(event: &EventType) -> String {
    match event {
        _ if event.is_clock() => pyroscope::ON_CPU.to_owned(),
        _ if event.is_off_cpu() => pyroscope::OFF_CPU.to_owned(),
        _ => event.name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;
    use crate::Synthesizer;

    #[test]
    fn random_streams_are_split_within_the_limits_and_lose_no_sample() {
        // Short names fill a profile's rows first, and long ones its bytes.
        for (seed, name_length, count) in [(1, 1, 40_000), (2, 900, 12_000)] {
            let (mut random, mut synthesizer) =
                (fastrand::Rng::with_seed(seed), Synthesizer::default());
            let events = vec![EventType::imported("cpu-clock", "nanoseconds")];
            let mut header = Header { events, ..Header::default() };
            header.set_label(labels::HOST, "a");
            let (mut collector, mut requests) = (Collector::new(&header), Vec::new());
            let thread = synthesizer.thread(1, "server", 1, "");
            for _ in 0..count {
                let name = |_| format!("{:name_length$}", random.u32(..count / 4));
                let frames = [(); 3].map(name).map(|it| synthesizer.frame("", &it));
                let sample = Sample::new(5, 0, 0, 1, thread.clone(), synthesizer.stack(&frames));
                requests.extend(collector.add(&Event::Sample(sample)).unwrap());
            }
            requests.extend(collector.finish_period(5).unwrap());
            assert_eq!(collector.samples(), 0);
            assert!(requests.len() > 2);

            let (mut starts, mut total) = (HashSet::new(), 0);
            for Request { body, samples } in requests {
                let gzipped = PushRequest::decode(&body[..]).unwrap().series.sample.raw_profile;
                let mut bytes = Vec::new();
                GzDecoder::new(&gzipped[..]).read_to_end(&mut bytes).unwrap();
                let rows = pprof::schema::Content::decode(&bytes[..]).unwrap().samples;
                assert!(bytes.len() < 2 << 20 && rows.len() <= MAX_ROWS);
                assert_eq!(rows.iter().map(|it| it.values[0] as u64).sum::<u64>(), samples);
                assert!(
                    starts.insert(pprof::schema::Profile::decode(&bytes[..]).unwrap().time_nanos)
                );
                assert!(
                    (0..body.len()).step_by(997).all(|it| !pyroscope::is_complete(&body[..it]))
                );
                total += samples;
            }
            assert_eq!(total, u64::from(count));
        }
    }
}

//! Reads the samples and markers of all threads, and yields them in time order.

use foldhash::HashMap;
use memchr::memmem;

use super::json::Json;
use super::libraries::LibraryList;
use super::tables::{ReadContext, Tables};
use super::{OFF_CPU, PRODUCT, USUAL_INTERVAL};
use crate::{
    Event, EventType, Header, OffCpu, Rate, ReadError, Reader, Sample, Shared, Source, Thread,
    decode_limits,
};

/// Whether `start`, the first bytes of a file, looks like a Firefox Profiler profile.
pub fn recognizes(start: &[u8]) -> bool {
    let has = |key: &str| {
        let key = format!("\"{key}\"");
        memmem::find_iter(start, &key)
            .any(|at| start[at + key.len()..].trim_ascii_start().starts_with(b":"))
    };
    start.trim_ascii_start().starts_with(b"{")
        && (["preprocessedProfileVersion", "stackTable", "frameTable"].into_iter().any(has)
            || has("meta") && (has("threads") || has("libs")))
}

/// Parses the whole file, in either format, and returns a reader of its events.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let (root, parsed) = Json::parse(&decode_limits::read_whole(source)?);
    let is_truncated = match parsed {
        Ok(()) => false,
        Err(error) if error.is_eof() => true,
        Err(error) => {
            return Err(ReadError::Invalid(format!(
                "it is not valid JSON: {error}; save it again"
            )));
        }
    };
    let mut import = Import::new(root.get("meta"));
    let added = import.add_process(&root);
    if is_truncated && (added.is_err() || import.header.events.is_empty()) {
        let cause = "it is cut short before any thread with samples is whole; save it again";
        return Err(ReadError::Invalid(cause.to_owned()));
    }
    added?;
    let Import { mut header, mut events, .. } = import;
    if !matches!(root.get("threads"), Json::List(_)) && events.is_empty() {
        let cause =
            "it has no list of threads, so it is no profile; save one in the Firefox Profiler";
        return Err(ReadError::Invalid(cause.to_owned()));
    } else if header.events.is_empty() {
        header.events.push(EventType::imported("cpu", "nanoseconds"));
    }
    events.sort_by_key(Event::time);
    Ok(Box::new(FirefoxReader { header, events: events.into_iter(), is_truncated }))
}

struct FirefoxReader {
    header: Header,
    events: std::vec::IntoIter<Event>,
    is_truncated: bool,
}

impl Reader for FirefoxReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        Ok(self.events.next())
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

/// Converts one of the file's times to nanoseconds. A time before the profile's start becomes 0.
fn nanoseconds(milliseconds: f64) -> u64 {
    (milliseconds * 1e6).round() as u64
}

/// Parses a pid or a tid. It is a number, or a string such as `123.1` if the id was reused.
fn id(value: &Json) -> u32 {
    let number = value.unsigned().or_else(|| value.text().split('.').next()?.parse().ok());
    number.unwrap_or(0) as u32
}

/// Collects the header and the events while the file's JSON is walked.
struct Import {
    header: Header,
    events: Vec<Event>,
    context: ReadContext,
    /// The `startTime` of the outermost process, in milliseconds since the Unix epoch.
    start: f64,
    /// The time between samples, in milliseconds.
    interval: f64,
    /// The name of the sampled event, if ringtap wrote the file and the event is not a clock.
    counted: Option<String>,
    /// The unit of that event's periods, if those are the weights.
    unit: Option<String>,
    off_cpu_category: Option<usize>,
}

impl Import {
    fn new(meta: &Json) -> Self {
        let ours = meta.get("product").text().strip_prefix(PRODUCT);
        let event = ours.and_then(|it| it.strip_prefix(": "));
        let with_unit = event.and_then(|it| it.strip_suffix(')')?.rsplit_once(" ("));
        let start = meta.get("startTime").number().unwrap_or(0.0);
        let mut header = Header { is_imported: ours.is_none(), cpus: 1, ..Header::default() };
        header.start.realtime = nanoseconds(start);
        // The off-CPU category is trusted only in ringtap's files. simpleperf gives the same one to
        // every sample in the scheduler.
        let mut categories = meta.get("categories").list().iter();
        Self {
            header,
            events: Vec::new(),
            context: ReadContext::default(),
            start,
            interval: meta.get("interval").number().filter(|&it| it > 0.0).unwrap_or(1.0),
            counted: with_unit.map(|it| it.0).or(event).map(str::to_owned),
            unit: with_unit.map(|it| it.1.to_owned()),
            off_cpu_category: ours.and(categories.position(|it| it.get("name").text() == OFF_CPU)),
        }
    }

    /// Adds the threads of `profile`. In the Gecko format, each child process is a complete profile
    /// nested in its parent's.
    fn add_process(&mut self, profile: &Json) -> Result<(), ReadError> {
        let (shared, threads) = (profile.get("shared"), profile.get("threads").list());
        let delay = profile.get("meta").get("startTime").number().map_or(0.0, |it| it - self.start);
        let common_list = self.context.libraries.list(profile.get("libs"));
        let mut common_tables = Tables::new(shared, shared);
        let ids = |thread: &Json| (id(thread.get("pid")), id(thread.get("tid")));
        let leaders = threads.iter().filter(|it| ids(it).0 == ids(it).1 && ids(it).0 != 0);
        let leaders: HashMap<_, _> = leaders.map(|it| (ids(it).0, it.get("name"))).collect();
        for entry in threads {
            let ((pid, tid), name) = (ids(entry), entry.get("name").text());
            let process = entry.get("processName").or(leaders.get(&pid).unwrap_or(&&Json::Null));
            self.context.budget.spend(process.text().len())?;
            let thread = self.context.synthesizer.thread(pid, process.text(), tid, name);
            // Before version 41, each thread has its own libraries.
            let own_list = self.context.libraries.list(entry.get("libs"));
            let list = if own_list.mappings.is_empty() { &common_list } else { &own_list };
            let mut own_tables = Tables::new(entry, shared);
            let tables = if entry.get("stackTable").is_null() {
                &mut common_tables
            } else {
                &mut own_tables
            };
            self.add_samples(entry.get("samples"), &thread, delay, tables, list)
                .and_then(|()| self.add_markers(entry.get("markers"), &thread, delay, tables))
                .map_err(|error| ReadError::Invalid(format!("thread {name:?}: {error}")))?;
        }
        profile.get("processes").list().iter().try_for_each(|child| self.add_process(child))
    }

    /// The event for samples with this `weightType`, and the period that a weight of 1 stands for.
    fn event(&self, weight_type: &str) -> (EventType, f64) {
        let clock = EventType {
            rate: Rate::Period(nanoseconds(self.interval).max(1)),
            ..EventType::imported("cpu", "nanoseconds")
        };
        match (weight_type, self.counted.as_deref()) {
            ("bytes", name) => (EventType::imported(name.unwrap_or("size"), "bytes"), 1.0),
            ("tracing-ms", _) => (clock, 1e6),
            (_, Some(name)) => {
                (EventType::imported(name, self.unit.as_deref().unwrap_or("count")), 1.0)
            }
            _ => (clock, self.interval * 1e6),
        }
    }

    fn add_samples(
        &mut self,
        samples: &Json,
        thread: &Shared<Thread>,
        delay: f64,
        tables: &mut Tables<'_>,
        list: &LibraryList,
    ) -> Result<(), ReadError> {
        let [stacks, times, deltas, weights, busy] =
            ["stack", "time", "timeDeltas", "weight", "threadCPUDelta"]
                .map(|name| samples.column(name));
        if stacks.len() == 0 {
            return Ok(());
        }
        let (event, scale) = self.event(samples.get("weightType").text());
        let each = if event.is_clock() { self.interval * 1e6 } else { 1.0 };
        let (event, mut time) = (self.header.add_event(&event), 0.0);
        for row in 0..stacks.len() {
            let is_not_a_number = |cell: &Json| !cell.is_null() && cell.number().is_none();
            if [stacks, times, deltas, weights].iter().any(|it| is_not_a_number(it.at(row))) {
                return Err(ReadError::Invalid(format!(
                    "sample {row} has something else in place of a number; save it again"
                )));
            }
            time = times.at(row).number().unwrap_or(time + deltas.at(row).number().unwrap_or(0.0));
            let period = weights.at(row).number().unwrap_or(1.0) * scale;
            if period < 0.0 {
                return Err(ReadError::negative_value(&format!("sample {row}")));
            }
            // Samples without a stack are skipped, as the Firefox Profiler skips them.
            let Some(index) = stacks.at(row).index().filter(|_| period > 0.0) else { continue };
            let stack = tables.stack(index, list, &mut self.context)?;
            let (time, whole) = (nanoseconds(time + delay), period.round() as u64);
            let mut sample = Sample::new(time, 0, event, whole, thread.clone(), stack);
            if self.off_cpu_category.is_some_and(|it| tables.category(index) == Some(it)) {
                sample.event = self.header.add_event(&EventType::off_cpu());
                sample.off_cpu = Some(OffCpu { preempted: false, continues: false });
            } else if self.unit.is_some() {
                let microseconds = busy.at(row).unsigned().unwrap_or(0);
                sample.count = (microseconds / (USUAL_INTERVAL / 1000)).max(1);
            } else {
                sample.count = ((period / each).round() as u64).max(1);
            }
            self.events.push(Event::Sample(sample));
        }
        Ok(())
    }

    fn add_markers<'a>(
        &mut self,
        markers: &'a Json,
        thread: &Shared<Thread>,
        delay: f64,
        tables: &Tables<'a>,
    ) -> Result<(), ReadError> {
        const INTERVAL: usize = 1;
        const START: usize = 2;
        const END: usize = 3;
        let [names, starts, ends, old_times, phases, data] =
            ["name", "startTime", "endTime", "time", "phase", "data"].map(|it| markers.column(it));
        let moment = |cell: &Json| cell.number().map(|it| nanoseconds(it + delay));
        let mut begun = HashMap::<_, Vec<_>>::default();
        for row in 0..names.len() {
            let name = match tables.string(names.at(row)) {
                "SimpleMarker" | "UserTiming" => data.at(row).get("name").or(names.at(row)),
                _ => names.at(row),
            };
            let name = self.context.budget.copy(tables.string(name))?;
            let (start, end) = (moment(starts.at(row).or(old_times.at(row))), moment(ends.at(row)));
            let (start, end) = match phases.at(row).index() {
                Some(INTERVAL) => (start, end),
                Some(START) => {
                    begun.entry(name).or_default().extend(start);
                    continue;
                }
                Some(END) => (begun.get_mut(&name).and_then(Vec::pop).or(end), end),
                _ => (start, start),
            };
            if let Some((start, end)) = start.zip(end) {
                let (thread, span) = (thread.clone(), start..end.max(start));
                self.events.push(Event::Marker { time: span.end, thread, name, span });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROCESSED: &str = r#"{"meta":{"interval":2},"libs":[{"name":"a","codeId":"0102"}],"threads":[
        {"pid":"1.1","tid":2,"name":"t","stringArray":["main","0x10","f.c"],"resourceTable":{"lib":[0]},
         "funcTable":{"name":[0,1],"resource":[0,0],"fileName":[2,null]},
         "frameTable":{"func":[0,1,0],"address":[8,16,16],"inlineDepth":[0,0,1],"line":[1,2,3]},
         "stackTable":{"prefix":[null,0,1],"frame":[0,1,2]},
         "samples":{"stack":[0,1,2],"timeDeltas":[1,2,3],"weight":[1,2,3]},
         "markers":{"name":[0,0],"startTime":[1,0],"endTime":[0,5],"phase":[2,3]}}]}"#;
    const GECKO: &str = r#"{"meta":{},"libs":[{"name":"a","start":16,"end":99,"offset":8}],"threads":[
        {"name":"t","stringTable":["0x20","f (in b) + 1","g (u:1:2)","b[+ff] (in b)"],
         "frameTable":{"schema":{"location":0},"data":[[0],[1],[2],[3]]},
         "stackTable":{"schema":{"prefix":0,"frame":1},"data":[[null,0],[0,1],[1,2],[2,3]]},
         "samples":{"schema":{"stack":0,"time":1},"data":[[3,1.5],[0,2.5]]}}]}"#;

    #[test]
    fn a_damaged_file_is_read_or_refused() {
        for file in [PROCESSED, GECKO] {
            assert!(recognizes(file.as_bytes()));
            let read = crate::damage::read_damaged(file.as_bytes(), b"0123456789-e[]\",", open);
            assert!((50..1900).contains(&read), "{read}");
        }
    }
}

//! Reads the tables `time-profile` and `cpu-profile` from the XML of `xctrace export`.
//!
//! A repeated value is written once, with an `id` attribute. Later elements point to it with `ref`.

mod elements;

use std::rc::Rc;

use foldhash::HashMap;

use self::elements::{Element, Rows};
use super::{split_process, split_thread};
use crate::text::{self, MAX_DEPTH};
use crate::{
    Event, EventType, Frame, Header, OffCpu, ReadError, Reader, Sample, Shared, Source, Stack,
    Synthesizer, Thread,
};

const MAX_CPUS: u64 = 1 << 16;
/// The most frames in all stacks together. A `ref` of a few bytes can stand for a long list.
const MAX_FRAMES: usize = 200_000_000;
const NO_SAMPLES: &str = "it has no samples with weights; export them with xctrace export --input \
    NAME.trace --xpath '/trace-toc/run[@number=\"1\"]/data/table[@schema=\"time-profile\"]'";

/// Whether `start`, the first bytes of a file, looks like the output of `xctrace export`. A trace's
/// table of contents matches too, so that [`open`] can say how to export the samples.
pub fn recognizes(start: &[u8]) -> bool {
    let start = &start[..start.len().min(4096)];
    ["<trace-query-result", "<trace-toc"]
        .iter()
        .any(|root| memchr::memmem::find(start, root.as_bytes()).is_some())
}

/// Reads the whole file once, to check it and to find its events, and returns a reader.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let header = Header { is_imported: true, ..Header::default() };
    let mut first_pass = XctraceReader::new(source, header)?;
    while first_pass.read()?.is_some() {}
    if first_pass.header.events.is_empty() {
        return Err(ReadError::Invalid(NO_SAMPLES.to_owned()));
    }
    Ok(Box::new(XctraceReader::new(source, first_pass.header)?))
}

/// The parsed value of an element.
#[derive(Clone)]
enum Value {
    Time(u64),
    Nanoseconds(u64),
    Cycles(u64),
    Cpu(u64),
    State(Option<OffCpu>),
    /// A pid or a tid.
    Id(u64),
    Process(Rc<(String, u32)>),
    Thread(Shared<Thread>),
    Library(Rc<str>),
    Path(Rc<str>),
    Source(Rc<(Rc<str>, u32)>),
    Frames(Rc<Vec<Shared<Frame>>>),
    Stack(Shared<Stack>),
    Other,
}

/// The first of `$values` that is a `Value::$kind`.
macro_rules! find {
    ($values:expr, $kind:ident) => {
        $values.iter().find_map(|it| if let Value::$kind(it) = it { Some(it) } else { None })
    };
}

struct XctraceReader {
    /// The first pass fills in the header's events and CPU count.
    header: Header,
    rows: Rows,
    by_id: HashMap<u64, Value>,
    synthesizer: Synthesizer,
    /// The number of frames in all stacks so far, for [`MAX_FRAMES`].
    frames: usize,
}

impl XctraceReader {
    fn new(source: Source<'_>, header: Header) -> Result<Self, ReadError> {
        Ok(Self {
            header,
            rows: Rows::new(source()?),
            by_id: Default::default(),
            synthesizer: Default::default(),
            frames: Default::default(),
        })
    }

    fn number(&self, text: &str) -> Result<u64, ReadError> {
        let start = &text[..text.floor_char_boundary(40)];
        text.trim().parse().map_err(|_| self.rows.error(format!("\"{start}\" is not a number")))
    }

    fn children(&mut self, element: &Element) -> Result<Vec<Value>, ReadError> {
        element.children.iter().map(|child| self.value(child)).collect()
    }

    fn value(&mut self, element: &Element) -> Result<Value, ReadError> {
        if let Some(id) = element.attribute("ref") {
            let known = self.by_id.get(&self.number(id)?).cloned();
            return known.ok_or_else(|| self.rows.error(format!("nothing has the id {id}")));
        }
        let value = self.interpret(element)?;
        if let Some(id) = element.attribute("id") {
            self.by_id.insert(self.number(id)?, value.clone());
        }
        Ok(value)
    }

    fn interpret(&mut self, element: &Element) -> Result<Value, ReadError> {
        let (parts, text) = (self.children(element)?, element.text.trim());
        let label = element.attribute("fmt").unwrap_or_default();
        let id = find!(parts, Id).map(|&it| it as u32);
        Ok(match element.name.as_str() {
            "sample-time" => Value::Time(self.number(text)?),
            "weight" => Value::Nanoseconds(self.number(text)?),
            "cycle-weight" => Value::Cycles(self.number(text)?),
            "core" => Value::Cpu(text.parse().ok().filter(|&it| it < MAX_CPUS).unwrap_or(0)),
            "pid" | "tid" => Value::Id(text.parse().unwrap_or(0)),
            "thread-state" => {
                let preempted = matches!(text, "Runnable" | "Preempted");
                let is_off_cpu = preempted || text == "Blocked";
                Value::State(is_off_cpu.then_some(OffCpu { preempted, continues: false }))
            }
            "process" => {
                let (name, pid) = split_process(label).unwrap_or((label, 0));
                Value::Process(Rc::new((name.to_owned(), id.unwrap_or(pid))))
            }
            "thread" => {
                let (name, tid) = split_thread(label).unwrap_or((label, 0));
                let (process, pid) = find!(parts, Process).map_or(("", 0), |it| (&it.0, it.1));
                Value::Thread(self.synthesizer.thread(pid, process, id.unwrap_or(tid), name))
            }
            "binary" => {
                let path = element.attribute("path").or(element.attribute("name"));
                Value::Library(path.unwrap_or(Synthesizer::NO_LIBRARY).into())
            }
            "path" => Value::Path(text.into()),
            "source" => {
                let line = element.attribute("line").and_then(|it| it.parse().ok()).unwrap_or(0);
                find!(parts, Path)
                    .map_or(Value::Other, |it| Value::Source(Rc::new((it.clone(), line))))
            }
            "frame" => Value::Frames(Rc::new(vec![self.frame(element, &parts)])),
            // Before Xcode 14.3, an export has addresses and no names.
            "text-addresses" => Value::Frames(Rc::new(self.addresses(text)?)),
            "backtrace" | "tagged-backtrace" => Value::Stack(self.stack(&parts)?),
            _ => Value::Other,
        })
    }

    fn frame(&mut self, element: &Element, parts: &[Value]) -> Shared<Frame> {
        let name = ["name", "fmt", "addr"].iter().find_map(|key| element.attribute(key));
        let library = find!(parts, Library).map_or(Synthesizer::NO_LIBRARY, |it| it);
        let source = find!(parts, Source).map(|it| (&*it.0, it.1));
        super::frame(&mut self.synthesizer, library, name.unwrap_or("[unknown]"), source)
    }

    fn addresses(&mut self, text: &str) -> Result<Vec<Shared<Frame>>, ReadError> {
        let frames = text.split_whitespace().filter(|&it| it != "0").map(|address| {
            let name = format!("{:#x}", self.number(address)?);
            Ok(self.synthesizer.frame(Synthesizer::NO_LIBRARY, &name))
        });
        frames.take(MAX_DEPTH + 1).collect()
    }

    fn stack(&mut self, parts: &[Value]) -> Result<Shared<Stack>, ReadError> {
        if let Some(inner) = find!(parts, Stack) {
            return Ok(inner.clone());
        }
        let mut frames = Vec::new();
        for part in parts {
            let Value::Frames(more) = part else { continue };
            frames.extend_from_slice(more);
            self.frames += more.len();
            if frames.len() > MAX_DEPTH {
                return Err(ReadError::Invalid(text::too_deep()));
            } else if self.frames > MAX_FRAMES {
                return Err(self.rows.error(format!("its stacks have over {MAX_FRAMES} frames")));
            }
        }
        Ok(self.synthesizer.stack(&frames))
    }

    /// Makes a sample of a row. Returns `None` for the rows of other tables.
    fn sample(&mut self, row: &[Value]) -> Option<Sample> {
        let time = *find!(row, Time)?;
        let (period, event) = match find!(row, Nanoseconds) {
            Some(&period) => (period, EventType::imported("cpu", "nanoseconds")),
            None => (*find!(row, Cycles)?, EventType::imported("cycles", "cycles")),
        };
        let off_cpu = find!(row, State).copied().flatten().filter(|_| event.is_clock());
        let mut event = self.header.add_event(&event);
        if off_cpu.is_some() {
            event = self.header.add_event(&EventType::off_cpu());
        }
        let cpu = find!(row, Cpu).map_or(0, |&it| it as u32);
        self.header.cpus = self.header.cpus.max(cpu + 1);
        let thread =
            find!(row, Thread).cloned().unwrap_or_else(|| self.synthesizer.thread(0, "", 0, ""));
        let stack = find!(row, Stack).cloned().unwrap_or_else(|| self.synthesizer.stack(&[]));
        Some(Sample { off_cpu, ..Sample::new(time, cpu, event, period, thread, stack) })
    }
}

impl Reader for XctraceReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while let Some(row) = self.rows.next()? {
            let row = self.children(&row)?;
            if let Some(sample) = self.sample(&row) {
                return Ok(Some(Event::Sample(sample)));
            }
        }
        Ok(None)
    }

    fn is_truncated(&self) -> bool {
        self.rows.is_truncated
    }
}

#[test]
fn a_damaged_export_is_read_or_refused() {
    let text = r#"<?xml version="1.0"?><trace-query-result><node>
<row><sample-time id="1">5</sample-time><thread id="2" fmt="é 0x1 (a, pid: 2)"><tid>1</tid>
<process fmt="a (2)"/></thread><core>1</core><weight id="3">9</weight><backtrace id="4">
<frame id="5" name="f&amp;"><binary path="/a"/><source line="1"><path>a&lt;</path></source></frame>
<text-addresses>1 2</text-addresses></backtrace></row>
<row><sample-time ref="1"/><thread ref="2"/><weight ref="3"/><backtrace><frame ref="5"/></backtrace></row>
<row><sample-time ref="1"/><thread-state>Blocked</thread-state><weight ref="3"/><sentinel/></row>
</node></trace-query-result>"#;
    crate::damage::assert_survives_damage(text, recognizes, open);
}

//! One thread of a profile that is being written: its tables, and their JSON.
//!
//! The layout is that of version 55 of the processed format. Perfetto cannot read later ones.

use std::hash::Hash;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

/// The `type` of every marker.
pub const MARKER_TYPE: &str = "Marker";

/// Rows without repeats. Other tables refer to a row by its index.
pub struct Table<Row>(IndexSet<Row, RandomState>);

impl<Row> Default for Table<Row> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<Row: Eq + Hash> Table<Row> {
    pub fn index(&mut self, row: Row) -> u32 {
        self.0.insert_full(row).0 as u32
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = &Row> + Clone {
        self.0.iter()
    }
}

/// All times are nanoseconds from the profile's start.
#[derive(Default)]
pub struct Track {
    /// The index of its [`Process`].
    pub process: usize,
    pub tid: String,
    pub name: String,
    pub is_main: bool,
    pub start: u64,
    pub end: Option<u64>,
    pub samples: Vec<SampleRow>,
    pub markers: Vec<MarkerRow>,
    /// A prefix, and a frame.
    pub stacks: Table<(Option<u32>, u32)>,
    pub frames: Table<FrameRow>,
    pub functions: Table<FunctionRow>,
    pub symbols: Table<SymbolRow>,
    /// A library, and its name.
    pub resources: Table<(u32, u32)>,
    pub strings: Table<String>,
}

pub struct Process {
    pub pid: String,
    pub name: String,
    pub start: u64,
    pub end: Option<u64>,
}

pub struct SampleRow {
    pub time: u64,
    pub stack: Option<u32>,
    pub weight: i32,
    /// Its CPU time.
    pub busy: u64,
}

pub struct MarkerRow {
    pub name: u32,
    pub start: u64,
    /// `None` for an instant.
    pub end: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FrameRow {
    pub function: u32,
    pub category: u32,
    /// From the base of its function's library.
    pub address: Option<u32>,
    pub symbol: Option<u32>,
    /// 0 for the function that the others at its address were inlined into.
    pub inline_depth: u32,
    pub line: Option<u32>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub struct FunctionRow {
    pub name: u32,
    pub resource: Option<u32>,
    pub file: Option<u32>,
    /// Whether the profiler's "JavaScript" filter keeps it. It has no such filter for other languages.
    pub is_js: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub struct SymbolRow {
    pub library: u32,
    pub address: u32,
    pub size: Option<u32>,
    pub name: u32,
}

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// Some columns have -1 for "none", and the others have null.
fn or_minus_one(index: Option<u32>) -> i64 {
    index.map_or(-1, i64::from)
}

impl Track {
    pub fn string(&mut self, text: &str) -> u32 {
        let known = self.strings.0.get_index_of(text);
        known.map_or_else(|| self.strings.index(text.to_owned()), |it| it as u32)
    }

    pub fn resource(&mut self, library: u32, name: &str) -> u32 {
        let name = self.string(name);
        self.resources.index((library, name))
    }

    /// Its samples must be in the order of time.
    pub fn write<W: Write>(
        &self,
        out: &mut W,
        process: &Process,
        weight_type: &str,
    ) -> io::Result<()> {
        out.write_all(b"{")?;
        self.write_code(out)?;
        Columns::start(out, "markers", self.markers.iter())?
            .add("category", |_| 0)?
            .add("data", |_| json!({"type": MARKER_TYPE}))?
            .add("name", |it| it.name)?
            .add("phase", |it| u8::from(it.end.is_some()))?
            .add("startTime", |it| milliseconds(it.start))?
            .add("endTime", |it| milliseconds(it.end.unwrap_or(0)))?
            .end()?;
        let mut previous = 0;
        let samples = Columns::start(out, "samples", self.samples.iter())?;
        write!(samples.out, r#","weightType":"{weight_type}""#)?;
        samples
            .add("stack", |it| it.stack)?
            .add("timeDeltas", |it| {
                milliseconds(it.time - std::mem::replace(&mut previous, it.time))
            })?
            .add("weight", |it| it.weight)?
            .add("threadCPUDelta", |it| it.busy / 1000)?
            .end()?;
        Columns::start(out, "stackTable", self.stacks.rows())?
            .add("prefix", |it| it.0)?
            .add("frame", |it| it.1)?
            .end()?;
        let others = json!({
            "name": if self.is_main { &process.name } else { &self.name },
            "isMainThread": self.is_main,
            "pausedRanges": [],
            "pid": process.pid,
            "processName": process.name,
            "processStartupTime": milliseconds(process.start),
            "processShutdownTime": process.end.map(milliseconds),
            "processType": "default",
            "tid": self.tid,
            "registerTime": milliseconds(self.start),
            "unregisterTime": self.end.map(milliseconds),
            "showMarkersInTimeline": false,
            "stringArray": Vec::from_iter(self.strings.rows()),
        });
        // They go on in the same object, so their opening brace is left out.
        out.write_all(&others.to_string().as_bytes()[1..])
    }

    fn write_code<W: Write>(&self, out: &mut W) -> io::Result<()> {
        const LIBRARY: u8 = 1;
        Columns::start(out, "frameTable", self.frames.rows())?
            .add("address", |it| or_minus_one(it.address))?
            .add("inlineDepth", |it| it.inline_depth)?
            .add("category", |it| it.category)?
            .add("subcategory", |_| 0)?
            .add("func", |it| it.function)?
            .add("nativeSymbol", |it| it.symbol)?
            .add("innerWindowID", |_| 0)?
            .add("line", |it| it.line)?
            .add("column", |_| ())?
            .end()?;
        Columns::start(out, "funcTable", self.functions.rows())?
            .add("name", |it| it.name)?
            .add("isJS", |it| it.is_js)?
            .add("relevantForJS", |_| false)?
            .add("resource", |it| or_minus_one(it.resource))?
            .add("fileName", |it| it.file)?
            .add("lineNumber", |_| ())?
            .add("columnNumber", |_| ())?
            .end()?;
        Columns::start(out, "nativeSymbols", self.symbols.rows())?
            .add("address", |it| it.address)?
            .add("functionSize", |it| it.size)?
            .add("libIndex", |it| it.library)?
            .add("name", |it| it.name)?
            .end()?;
        Columns::start(out, "resourceTable", self.resources.rows())?
            .add("lib", |it| it.0)?
            .add("name", |it| it.1)?
            .add("host", |_| ())?
            .add("type", |_| LIBRARY)?
            .end()
    }
}

/// Writes a table as the format has it: an object with a length, and an array for each column.
struct Columns<'a, W, Rows> {
    out: &'a mut W,
    rows: Rows,
}

impl<'a, W: Write, Rows: ExactSizeIterator + Clone> Columns<'a, W, Rows> {
    fn start(out: &'a mut W, name: &str, rows: Rows) -> io::Result<Self> {
        write!(out, r#""{name}":{{"length":{}"#, rows.len())?;
        Ok(Self { out, rows })
    }

    fn add<T: Serialize>(self, name: &str, cell: impl FnMut(Rows::Item) -> T) -> io::Result<Self> {
        write!(self.out, r#","{name}":"#)?;
        let mut serializer = serde_json::Serializer::new(&mut *self.out);
        serde::Serializer::collect_seq(&mut serializer, self.rows.clone().map(cell))?;
        Ok(self)
    }

    /// Another member must follow the table.
    fn end(self) -> io::Result<()> {
        self.out.write_all(b"},")
    }
}

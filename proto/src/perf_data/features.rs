//! The feature sections, which follow the data section and describe the machine and the symbols.
//!
//! While a file is being written, its journal holds the same sections in pieces. Each piece is a
//! byte with the feature's number, a 32-bit length, and the content. A reader concatenates the
//! pieces of each feature.

use std::collections::BTreeMap;

use bytes::BufMut;
use prost::Message;

use super::dsos::Dso;
use super::file_feature::FileFeature;
use super::file_header::{ATTR_SIZE, attributes, declared_source, event_id};
use super::record_encoder::{NO_PID, put_padded};
use crate::record::{Cursor, misc};
use crate::{Arch, Clock, Clocks, Header, Image, ImageKind};

/// A placeholder build id for the kernel. Without one, perf would take symbols from the kernel that
/// it is running on.
const UNKNOWN_KERNEL: [u8; 20] = [0xff; 20];

// Feature numbers: perf's `HEADER_*` and, from 128, simpleperf's `FEAT_*`.
const BUILD_ID: u8 = 2;
const HOSTNAME: u8 = 3;
const OSRELEASE: u8 = 4;
const ARCH: u8 = 6;
const NRCPUS: u8 = 7;
const CMDLINE: u8 = 11;
pub const EVENT_DESC: u8 = 12;
pub const AUXTRACE: u8 = 18;
pub const DIR_FORMAT: u8 = 24;
const CLOCK_DATA: u8 = 29;
pub const META_INFO: u8 = 129;
const FILE2: u8 = 132;

/// simpleperf silently drops a section whose strings are padded to anything else.
const STRING_ALIGNMENT: usize = 64;
/// The META_INFO key for the recording's start time on each of [`Clock::ALL`].
const START_KEY: &str = "ringtap_start";
/// The META_INFO keys that are derived from the header. All others are [`Header::metadata`].
const OWN_KEYS: [&str; 7] = [
    "event_type_info",
    "clockid",
    "timestamp",
    "kernel_symbols_available",
    "trace_offcpu",
    "ringtap_version",
    START_KEY,
];

/// The content of each feature, by its number.
#[derive(Default)]
pub struct Features(pub BTreeMap<u8, Vec<u8>>);

/// Encoding the sections.
impl Features {
    fn section(&mut self, number: u8) -> &mut Vec<u8> {
        self.0.entry(number).or_default()
    }

    pub fn of_header(header: &Header, has_kernel: bool) -> Self {
        let mut features = Self::default();
        put_string(features.section(HOSTNAME), &header.hostname);
        put_string(features.section(OSRELEASE), &header.kernel_release);
        put_string(features.section(ARCH), header.arch.name());
        features.section(NRCPUS).put_slice([header.cpus.to_le_bytes(); 2].as_flattened());

        let out = features.section(CMDLINE);
        out.put_u32_le(header.command_line.len() as u32);
        header.command_line.iter().for_each(|argument| put_string(out, argument));

        let out = features.section(EVENT_DESC);
        out.put_u32_le(header.events.len() as u32);
        out.put_u32_le(ATTR_SIZE);
        for (index, event) in header.events.iter().enumerate() {
            out.put_slice(&attributes(header, index));
            out.put_u32_le(1);
            put_string(out, &event.name);
            out.put_u64_le(event_id(index));
        }

        let out = features.section(CLOCK_DATA);
        out.put_u32_le(1); // version
        out.put_u32_le(header.clock as u32);
        out.put_u64_le(header.start.realtime);
        out.put_u64_le(header.start.get(header.clock));

        put_meta_info(features.section(META_INFO), header, has_kernel);
        features
    }

    pub fn add_build_id(&mut self, file: &Dso) {
        let image = &file.mapping.image;
        let id = match &image.build_id[..image.build_id.len().min(20)] {
            [] if file.name == Image::KERNEL => &UNKNOWN_KERNEL,
            [] => return,
            // perf would refuse the file, in which it finds no such id.
            _ if image.go_build_id().is_some() => return,
            id => id,
        };
        let mut body = NO_PID.to_le_bytes().to_vec();
        body.put_slice(id);
        body.resize(24, 0);
        body.put_u32_le(id.len() as u32);
        put_padded(&mut body, &file.name, STRING_ALIGNMENT);
        let mode = if image.kind == ImageKind::Kernel { misc::KERNEL } else { misc::USER };
        let out = self.section(BUILD_ID);
        out.put_u32_le(0);
        out.put_u16_le(mode | misc::BUILD_ID_SIZE);
        out.put_u16_le(8 + body.len() as u16);
        out.put_slice(&body);
    }

    pub fn add_file(&mut self, file: &FileFeature) {
        put_counted(self.section(FILE2), &file.encode_to_vec());
    }

    pub fn numbers(&self) -> Vec<u8> {
        self.0.keys().copied().collect()
    }

    /// Encodes the feature table and the sections, to be appended at the file offset `offset`.
    pub fn tail(&self, offset: u64) -> Vec<u8> {
        let mut out = Vec::new();
        let mut offset = offset + 16 * self.0.len() as u64;
        for content in self.0.values() {
            out.put_u64_le(offset);
            out.put_u64_le(content.len() as u64);
            offset += content.len() as u64;
        }
        self.0.values().for_each(|content| out.put_slice(content));
        out
    }

    pub fn journal_entries(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (&number, content) in &self.0 {
            out.put_u8(number);
            put_counted(&mut out, content);
        }
        out
    }
}

fn put_counted(out: &mut Vec<u8>, content: &[u8]) {
    out.put_u32_le(content.len() as u32);
    out.put_slice(content);
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    let mut padded = Vec::new();
    put_padded(&mut padded, text, STRING_ALIGNMENT);
    put_counted(out, &padded);
}

/// Encodes simpleperf's META_INFO section. Its presence tells samply and Perfetto that return
/// addresses have already been moved back into their call instructions.
///
/// An empty value is fatal to simpleperf, and a repeated key to Perfetto, so neither is written.
fn put_meta_info(out: &mut Vec<u8>, header: &Header, has_kernel: bool) {
    let event_types = header.events.iter().map(|event| {
        // simpleperf appends `:u` or `:k` to the name by itself.
        let name = event.name.trim_end_matches(":u").trim_end_matches(":k");
        format!("{},{},{}", name.replace([',', '\n'], ";"), declared_source(event), event.config)
    });
    let own_values = [
        event_types.collect::<Vec<_>>().join("\n"),
        header.clock.name().to_owned(),
        (header.start.realtime / 1_000_000_000).to_string(),
        has_kernel.to_string(),
        // With `trace_offcpu`, simpleperf shows nothing unless the first event is a clock.
        (header.traces_off_cpu() && header.events[0].is_clock()).to_string(),
        env!("CARGO_PKG_VERSION").to_owned(),
        Clock::ALL.map(|clock| header.start.get(clock).to_string()).join(" "),
    ];
    let users = header.metadata.iter().map(|(key, value)| (key.as_str(), value));
    let entries: BTreeMap<_, _> = users.chain(OWN_KEYS.into_iter().zip(&own_values)).collect();
    for (key, value) in entries.iter().filter(|(key, value)| !key.is_empty() && !value.is_empty()) {
        out.put_slice(format!("{key}\0{value}\0").as_bytes());
    }
}

/// Decoding the sections. Whatever is missing or damaged is left out.
impl Features {
    pub fn from_journal(journal: &[u8]) -> Self {
        let (mut features, mut entries) = (Self::default(), Cursor(journal));
        while let Some(&[number]) = entries.bytes(1)
            && let Some(content) = counted(&mut entries)
        {
            features.section(number).put_slice(content);
        }
        features
    }

    pub fn cursor(&self, number: u8) -> Cursor<'_> {
        Cursor(self.0.get(&number).map_or(&[], Vec::as_slice))
    }

    /// Fills in `header` from the sections. Its events and its clock must already be set.
    pub fn describe(&self, header: &mut Header) {
        header.hostname = string(&mut self.cursor(HOSTNAME)).unwrap_or_default();
        header.kernel_release = string(&mut self.cursor(OSRELEASE)).unwrap_or_default();
        header.arch = self.arch().and_then(|it| Arch::from_name(&it)).unwrap_or_default();
        header.cpus = self.cursor(NRCPUS).u32().unwrap_or(0);

        let mut arguments = self.cursor(CMDLINE);
        header.command_line =
            (0..arguments.u32().unwrap_or(0)).map_while(|_| string(&mut arguments)).collect();

        for (event, name) in header.events.iter_mut().zip(self.event_names()) {
            event.name = name;
        }

        for (key, value) in self.meta_info() {
            if key == START_KEY {
                let mut times = value.split(' ').map(|time| time.parse().unwrap_or(0));
                header.start = Clocks::from_fn(|_| times.next().unwrap_or(0));
            } else if !OWN_KEYS.contains(&key.as_str()) {
                header.metadata.push((key, value));
            }
        }
    }

    pub fn arch(&self) -> Option<String> {
        string(&mut self.cursor(ARCH))
    }

    fn event_names(&self) -> impl Iterator<Item = String> {
        let mut fields = self.cursor(EVENT_DESC);
        let (_count, attribute_size) = (fields.u32(), fields.u32());
        std::iter::from_fn(move || {
            let (_attribute, ids) = (fields.bytes(attribute_size?.into())?, fields.u32()?);
            string(&mut fields).filter(|_| fields.words(ids.into()).is_some())
        })
    }

    /// The nanoseconds to add, with wrapping, to a record's time to get `CLOCK_REALTIME`.
    pub fn realtime_offset(&self) -> Option<u64> {
        let words = self.cursor(CLOCK_DATA).words(3)?;
        Some(words.get(1)?.wrapping_sub(words.get(2)?))
    }

    pub fn meta_info(&self) -> impl Iterator<Item = (String, String)> {
        let mut words = self.cursor(META_INFO);
        std::iter::from_fn(move || Some((words.text()?, words.text()?)))
    }

    /// The name and the build id of each DSO in the BUILD_ID section.
    pub fn build_ids(&self) -> impl Iterator<Item = (String, Vec<u8>)> {
        build_ids(self.cursor(BUILD_ID).0)
    }

    /// The entries of the FILE2 section. One DSO may have several.
    pub fn files(&self) -> impl Iterator<Item = FileFeature> {
        let mut entries = self.cursor(FILE2);
        std::iter::from_fn(move || FileFeature::decode(counted(&mut entries)?).ok())
    }
}

/// Parses the entries of the BUILD_ID section. A `PERF_RECORD_HEADER_BUILD_ID` has the same layout
/// as one entry.
pub fn build_ids(entries: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> {
    let mut entries = Cursor(entries);
    std::iter::from_fn(move || {
        let (_kind, flags, size) = (entries.u32()?, entries.u16()?, entries.u16()?);
        let mut entry = Cursor(entries.bytes(size.checked_sub(8)?.into())?);
        let (_pid, id, length) = (entry.u32()?, entry.bytes(20)?, entry.u32()?);
        // Without a length, a shorter id is padded with zeros.
        let unpadded = id.chunks(4).rposition(|it| it != [0; 4]).map_or(0, |last| 4 * last + 4);
        let length = if flags & misc::BUILD_ID_SIZE == 0 { unpadded } else { length as usize };
        let id = if id == UNKNOWN_KERNEL { &[] } else { id.get(..length)? };
        Some((entry.text()?, id.to_vec()))
    })
}

/// Reads a 32-bit length, and then that many bytes.
pub fn counted<'a>(fields: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = fields.u32()?;
    fields.bytes(length.into())
}

fn string(fields: &mut Cursor<'_>) -> Option<String> {
    Some(String::from_utf8_lossy(Cursor(counted(fields)?).string()).into_owned())
}

//! The sections that follow the records.

use bytes::BufMut;
use prost::Message;

use super::names::{File, Names};
use super::preamble::{ATTR_SIZE, attributes, event_id};
use super::records::{NO_PID, put_padded};
use crate::record::misc;
use crate::{Header, ImageKind};

const BUILD_ID: u8 = 2;
const HOSTNAME: u8 = 3;
const OS_RELEASE: u8 = 4;
const ARCH: u8 = 6;
const CPU_COUNT: u8 = 7;
const COMMAND_LINE: u8 = 11;
const EVENT_DESCRIPTIONS: u8 = 12;
const CLOCK_DATA: u8 = 29;
const META_INFO: u8 = 129;
const FILE2: u8 = 132;

/// simpleperf silently drops a section whose strings are padded to anything else.
const STRING_ALIGNMENT: usize = 64;

/// The numbers of the features, and their table and contents for a file of `offset` bytes so far.
pub fn encode(header: &Header, names: &Names, offset: u64) -> (Vec<u8>, Vec<u8>) {
    let section = |number: u8, fill: &dyn Fn(&mut Vec<u8>)| {
        let mut out = Vec::new();
        fill(&mut out);
        (number, out)
    };
    let mut sections = vec![
        section(BUILD_ID, &|out| names.files.iter().for_each(|file| put_build_id(out, file))),
        section(HOSTNAME, &|out| put_string(out, &header.hostname)),
        section(OS_RELEASE, &|out| put_string(out, &header.kernel_release)),
        section(ARCH, &|out| put_string(out, header.arch.name())),
        section(CPU_COUNT, &|out| (0..2).for_each(|_| out.put_u32_le(header.cpus))),
        section(COMMAND_LINE, &|out| {
            out.put_u32_le(header.command_line.len() as u32);
            header.command_line.iter().for_each(|argument| put_string(out, argument));
        }),
        section(EVENT_DESCRIPTIONS, &|out| put_event_descriptions(out, header)),
        section(CLOCK_DATA, &|out| {
            out.put_u32_le(1); // version
            out.put_u32_le(1); // CLOCK_MONOTONIC
            out.put_u64_le(header.start.realtime);
            out.put_u64_le(header.start.monotonic);
        }),
        section(META_INFO, &|out| put_meta_info(out, header, names)),
        section(FILE2, &|out| {
            for feature in names.files.iter().filter_map(File::feature) {
                out.put_u32_le(feature.encoded_len() as u32);
                out.put_slice(&feature.encode_to_vec());
            }
        }),
    ];
    sections.retain(|(_, content)| !content.is_empty());

    let mut out = Vec::new();
    let mut offset = offset + 16 * sections.len() as u64;
    for (_, content) in &sections {
        out.put_u64_le(offset);
        out.put_u64_le(content.len() as u64);
        offset += content.len() as u64;
    }
    sections.iter().for_each(|(_, content)| out.put_slice(content));
    (sections.iter().map(|(number, _)| *number).collect(), out)
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    let mut padded = Vec::new();
    put_padded(&mut padded, text, STRING_ALIGNMENT);
    out.put_u32_le(padded.len() as u32);
    out.put_slice(&padded);
}

fn put_build_id(out: &mut Vec<u8>, file: &File) {
    let image = &file.mapping.image;
    let id = &image.build_id[..image.build_id.len().min(20)];
    if id.is_empty() {
        return;
    }
    let mut body = NO_PID.to_le_bytes().to_vec();
    body.put_slice(id);
    body.resize(24, 0);
    body.put_u32_le(id.len() as u32);
    put_padded(&mut body, &file.name, STRING_ALIGNMENT);
    let mode = if image.kind == ImageKind::Kernel { misc::KERNEL } else { misc::USER };
    out.put_u32_le(0);
    out.put_u16_le(mode | misc::BUILD_ID_SIZE);
    out.put_u16_le(8 + body.len() as u16);
    out.put_slice(&body);
}

fn put_event_descriptions(out: &mut Vec<u8>, header: &Header) {
    out.put_u32_le(header.events.len() as u32);
    out.put_u32_le(ATTR_SIZE);
    for (index, event) in header.events.iter().enumerate() {
        out.put_slice(&attributes(event, index));
        out.put_u32_le(1);
        put_string(out, &event.name);
        out.put_u64_le(event_id(index));
    }
}

/// The presence of this section tells samply and Perfetto that callers' addresses are already
/// moved back. An empty value is fatal to simpleperf, and a repeated key to Perfetto.
fn put_meta_info(out: &mut Vec<u8>, header: &Header, names: &Names) {
    let event_types = header.events.iter().map(|event| {
        let name = event.name.replace([',', '\n'], ";");
        format!("{name},{},{}", event.source, event.config)
    });
    let has_kernel = names.files.iter().any(|file| file.mapping.image.kind == ImageKind::Kernel);
    let entries = [
        ("event_type_info", event_types.collect::<Vec<_>>().join("\n")),
        ("clockid", "monotonic".to_owned()),
        ("timestamp", (header.start.realtime / 1_000_000_000).to_string()),
        ("kernel_symbols_available", has_kernel.to_string()),
        ("trace_offcpu", false.to_string()),
        ("ringtap_version", env!("CARGO_PKG_VERSION").to_owned()),
        ("ringtap_boottime", header.start.boottime.to_string()),
    ];
    for (key, value) in entries.iter().filter(|(_, value)| !value.is_empty()) {
        out.put_slice(format!("{key}\0{value}\0").as_bytes());
    }
}

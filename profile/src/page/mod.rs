//! The self-contained HTML page.
//!
//! Samples are collected in [`Tables`]. At the end, those get their listings, are cut down to the
//! page's size, and are packed into it together with the scripts in `ui`.

mod document;
mod encode;
mod listings;
mod shrink;
mod stack_tree;
mod tables;

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use ringtap_proto::{Event, Header, Sample, Writer};
use ringtap_unwinder::SymbolOptions;

pub use self::document::is_page;
use self::encode::About;
use self::listings::Listings;
use self::shrink::Limits;
use self::tables::Tables;
use crate::input::{Input, merged_name};
use crate::listing::SourceFiles;
use crate::output::AtomicFile;
use crate::symbols::keep_names;
use crate::{Conversion, Diagnostics, MergedReader, RuntimeFolder};

/// The most bytes in a page.
const MAX_SIZE: usize = 15_000_000;
/// What a browser adds up within about a tenth of a second.
const LIMITS: Limits = Limits { paths: 1_000_000, samples: 2_000_000, markers: 100_000 };
/// How much may be collected before the end. Half of it is kept then.
const COLLECTED: Limits = Limits { paths: 16_000_000, samples: 16_000_000, markers: 1_000_000 };
/// How often a page that is too large is made again. Only its threads cannot be cut down.
const MAX_ATTEMPTS: usize = 6;

/// The options for pages.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct PageOptions {
    /// Where source text comes from. Without it, a page has none.
    pub source_files: Option<Arc<SourceFiles>>,
    /// Whether to spare the time and the memory that disassembling takes.
    pub omits_assembly: bool,
    /// The profiles to compare with, if any.
    pub base: Vec<Input>,
    /// Whether the base is scaled to the same total, so that shares are compared.
    pub normalize: bool,
}

pub(crate) struct PageWriter {
    file: File,
    about: About,
    tables: Tables,
    symbols: SymbolOptions,
    options: PageOptions,
    diagnostics: Diagnostics,
}

impl PageWriter {
    pub fn new(file: File, header: &Header) -> Self {
        Self {
            file,
            about: About { header: header.clone(), ..About::default() },
            tables: Tables::new(false),
            symbols: keep_names().with_local_lines(),
            options: PageOptions::default(),
            diagnostics: Diagnostics::default(),
        }
    }

    /// It has the options of `conversion`, and has read its base.
    pub fn of_conversion(
        conversion: &Conversion,
        inputs: &[Input],
        file: &AtomicFile,
        header: &Header,
    ) -> Result<Self> {
        let mut writer = Self {
            // One symbolizer serves all listings, so that each file is parsed once.
            symbols: conversion.symbol_options.with_local_lines(),
            options: conversion.page.clone(),
            diagnostics: conversion.diagnostics.clone(),
            ..Self::new(file.handle()?, header)
        };
        writer.options.omits_assembly |= conversion.is_limited();
        // A recording's input has the name of its output.
        writer.about.files = file_names(inputs.iter().filter(|it| it.name != file.name()));
        writer.about.is_normalized = conversion.page.normalize;
        if !conversion.page.base.is_empty() {
            writer.read_base(conversion)?;
        }
        Ok(writer)
    }

    fn read_base(&mut self, conversion: &Conversion) -> Result<()> {
        let Conversion { page: PageOptions { base, .. }, symbol_options, selection, .. } =
            conversion;
        let mut merged = MergedReader::open(base, symbol_options, None, selection)?;
        if merged.header().events.is_empty() {
            bail!("{} holds no CPU samples; give --base another profile", merged_name(base));
        }
        self.about.base = Some((file_names(base.iter()), merged.header().clone()));
        self.tables = Tables::new(true);
        let mut folder = (!conversion.show_runtime_frames).then(RuntimeFolder::default);
        while let Some(event) = merged.read()? {
            let Event::Sample(mut sample) = event else { continue };
            folder.iter_mut().for_each(|it| it.fold(&mut sample));
            // The base's events are numbered after the others.
            sample.event += self.about.header.events.len();
            sample.time = 0;
            self.tables.add_sample(&sample, true);
            self.bound_memory();
        }
        merged.why_nothing_matched().into_iter().for_each(|it| self.diagnostics.warn(it));
        Ok(())
    }

    fn bound_memory(&mut self) {
        if self.tables.exceeds(COLLECTED) {
            self.tables.shrink(COLLECTED.scaled(0.5));
        }
    }

    fn page(&mut self) -> io::Result<String> {
        let Self { about, tables, symbols, options, .. } = self;
        let listings = Listings::new(tables, &about.header, symbols, options);
        listings.apply(tables, LIMITS.paths);
        let (mut limits, mut page) = (LIMITS, String::new());
        for _ in 0..MAX_ATTEMPTS {
            tables.shrink(limits);
            page = document::with_data(&encode::packed(about, tables, &listings)?);
            if page.len() <= MAX_SIZE {
                break;
            }
            limits = tables.counts().scaled(0.9 * MAX_SIZE as f64 / page.len() as f64);
        }
        Ok(page)
    }
}

/// Directories are left out, because pages get shared.
fn file_names<'a>(inputs: impl Iterator<Item = &'a Input>) -> String {
    let names: Vec<_> =
        inputs.filter_map(|it| Some(it.name.file_name()?.to_string_lossy())).collect();
    match &names[..] {
        [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
        all => all.join(", "),
    }
}

impl Writer for PageWriter {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let About { header, stats, first_time, .. } = &mut self.about;
        stats.add(event);
        match event {
            Event::Sample(sample) if header.is_untimed => {
                self.tables.add_sample(&Sample { time: 0, ..sample.clone() }, false);
            }
            Event::Sample(sample) => {
                first_time.get_or_insert(sample.time);
                self.tables.add_sample(sample, false);
            }
            Event::Marker { thread, name, span, .. } => self.tables.add_marker(thread, name, span),
            _ => {}
        }
        self.bound_memory();
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |it| it.len())
    }

    fn memory(&self) -> usize {
        self.tables.memory()
    }

    fn finish(&mut self) -> io::Result<()> {
        let page = self.page()?;
        for note in self.tables.dropped.notes() {
            self.diagnostics.note(format_args!(
                "the page is full: {note}; take a part of the profile with --time, --process or --focus"
            ));
        }
        self.file.write_all(page.as_bytes())
    }
}

//! Turning inputs into outputs, in as few passes as possible.

use std::collections::BTreeSet;
use std::io::{self, Seek};

use anyhow::{Result, bail};
use ringtap_android::App;
use ringtap_proto::folded::Weight;
use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::{Clocks, Event, Header, Sample, Shared, SideRecord, Stack, Writer};
use ringtap_unwinder::SymbolOptions;

use crate::Diagnostics;
use crate::input::{Input, InputFormat};
use crate::merged::MergedReader;
use crate::output::{
    AtomicFile, Downsampler, MemoryLimit, OutputFormat, PerProcessWriter, StreamContents,
    TimelineAdapter,
};
use crate::page::{PageOptions, PageWriter};
use crate::runtime_frames::{FoldingWriter, RuntimeFolder};
use crate::selection::Selection;
use crate::symbols::SymbolAdvice;

/// How many bytes a writer may use for interning stacks.
const WRITER_MEMORY: usize = 64 << 20;
/// An output that would keep fewer than one sample in this many is not worth making.
const MAX_STRIDE: u64 = 1000;

type Output<'a> = (OutputFormat, &'a AtomicFile);
/// A callback that sees each event that is kept.
pub type EventVisitor<'a> = Option<&'a mut dyn FnMut(&Event)>;
/// Returns the stack that replaces a sample's own.
pub type StackRewrite = Box<dyn Fn(&Shared<Stack>) -> Shared<Stack>>;

/// How inputs become outputs.
#[non_exhaustive]
pub struct Conversion {
    /// Where symbols come from.
    pub symbol_options: SymbolOptions,
    /// Which samples are kept.
    pub selection: Selection,
    /// If set, only the processes of this app are kept.
    pub app: Option<App>,
    /// If set, it is applied to the stack of every sample.
    pub rewrite: Option<StackRewrite>,
    /// What folded stacks count.
    pub weight: Weight,
    /// Whether pictures keep the frames that a [`RuntimeFolder`] takes out.
    pub show_runtime_frames: bool,
    /// Whether pictures show inlined functions wherever this machine has the debug information.
    pub inlines_in_pictures: bool,
    /// Whether a program of the user's gets a note if it lacks the source lines that were asked for.
    pub advises_on_lines: bool,
    /// The options for pprof outputs.
    pub pprof: PprofOptions,
    /// The options for pages.
    pub page: PageOptions,
    /// Receives notes and warnings about the outputs.
    pub diagnostics: Diagnostics,
    limit: Option<MemoryLimit>,
}

/// The options for pprof outputs.
///
/// As in instrumentsToPprof, a stack gets root frames for its process and its thread if an input is
/// from Apple's tools, or if there are `tags`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PprofOptions {
    /// Writes and commits `NAME.PID.pb.gz` for each process. The output's own file stays empty.
    pub per_process: bool,
    /// Leaves out the root frame of the process.
    pub exclude_process: bool,
    /// Leaves out the root frame of the thread.
    pub exclude_thread: bool,
    /// Leaves the pid and the tid out of those frames.
    pub exclude_ids: bool,
    /// Texts to add to the root frames of processes, by pid.
    pub tags: Vec<(u32, String)>,
}

impl PprofOptions {
    /// Whether an output of `format` becomes a file for each process.
    pub fn splits(&self, format: OutputFormat) -> bool {
        self.per_process && format == OutputFormat::Pprof
    }

    fn roots(&self, inputs: &[Input]) -> Roots {
        use InputFormat::{Instruments, Sample, Xctrace};
        let is_from_apple =
            inputs.iter().any(|it| matches!(it.format, Instruments | Sample | Xctrace));
        if !is_from_apple && self.tags.is_empty() {
            return Roots::default();
        }
        Roots {
            process: !self.exclude_process,
            thread: !self.exclude_thread,
            ids: !self.exclude_ids,
            tags: self.tags.clone(),
            labels_ids_as_text: is_from_apple,
        }
    }
}

impl Conversion {
    /// A conversion that keeps every sample.
    pub fn new(symbol_options: SymbolOptions, diagnostics: Diagnostics) -> Self {
        Self {
            symbol_options,
            selection: Selection::default(),
            app: None,
            rewrite: None,
            weight: Weight::default(),
            show_runtime_frames: false,
            inlines_in_pictures: false,
            advises_on_lines: false,
            pprof: PprofOptions::default(),
            page: PageOptions::default(),
            diagnostics,
            limit: None,
        }
    }

    /// Writes all `inputs` into `file`, without committing it. Returns the number of samples, or
    /// `None` if the packets of a trace were copied without being decoded.
    pub fn write(
        &self,
        inputs: &[Input],
        format: OutputFormat,
        file: &AtomicFile,
    ) -> Result<Option<u64>> {
        Ok(self.write_all(inputs, &[(format, file)], None)?.pop().flatten())
    }

    /// Like [`Self::write`], but the writer holds at most about `bytes` of memory. If all samples
    /// would take more, only one in N is written, with the weight of all N. Returns N, or `None`
    /// if no N is high enough.
    pub fn write_within(
        mut self,
        bytes: usize,
        inputs: &[Input],
        format: OutputFormat,
        file: &AtomicFile,
    ) -> Result<Option<u64>> {
        let is_out_of_memory = |it: &io::Error| it.kind() == io::ErrorKind::OutOfMemory;
        let mut stride = 1;
        while stride <= MAX_STRIDE {
            self.limit = Some(MemoryLimit { bytes, stride });
            match self.write(inputs, format, file) {
                Err(error) if error.downcast_ref().is_some_and(is_out_of_memory) => {}
                written => return written.map(|_| Some(stride)),
            }
            let mut content = file.handle()?;
            content.set_len(0).and_then(|()| content.rewind())?;
            stride += stride.div_ceil(2);
        }
        Ok(None)
    }

    /// Does the same as [`Self::write`] for several outputs. They share one pass over the inputs,
    /// except for a Perfetto trace that is made from a trace or from several inputs, and for
    /// pictures that get inlined functions when the other outputs do not.
    pub fn write_all(
        &self,
        inputs: &[Input],
        outputs: &[Output<'_>],
        visit: EventVisitor<'_>,
    ) -> Result<Vec<Option<u64>>> {
        let is_one_recording = matches!(inputs, [only] if only.format != InputFormat::Perfetto);
        let shares_pass =
            |output: &Output<'_>| is_one_recording || output.0 != OutputFormat::Perfetto;
        // Debug information takes memory that no limit can allow for.
        let adds_inlines =
            self.inlines_in_pictures && self.limit.is_none() && !self.symbol_options.wants_lines();
        let shared = outputs.iter().copied().filter(shares_pass);
        let (pictures, others): (Vec<_>, Vec<_>) =
            shared.partition(|it| adds_inlines && it.0.is_picture());
        let mut samples = 0;
        if !others.is_empty() || visit.is_some() {
            samples = self.write_together(inputs, &others, &self.symbol_options, visit)?;
        }
        if !pictures.is_empty() {
            let with_lines = self.symbol_options.with_local_lines();
            samples = self.write_together(inputs, &pictures, &with_lines, None)?;
        }
        let each = outputs.iter().map(|output| {
            if shares_pass(output) {
                Ok(Some(samples))
            } else {
                self.concatenate_traces(inputs, output.1)
            }
        });
        each.collect()
    }

    /// Returns the number of samples.
    fn write_together(
        &self,
        inputs: &[Input],
        outputs: &[Output<'_>],
        symbol_options: &SymbolOptions,
        visit: EventVisitor<'_>,
    ) -> Result<u64> {
        let merged = MergedReader::open(inputs, symbol_options, None, &self.selection)?;
        if let Some(input) = merged.inputs_without_samples().first()
            && !outputs.is_empty()
        {
            bail!(
                "{} holds no CPU samples, and only a trace can hold the rest of it; write a .pftrace",
                input.name.display()
            );
        }
        self.write_events(merged, inputs, outputs, visit, NoMatch::Fail)
    }

    /// Calls `visit` with each event that is kept. Returns the merged header.
    pub fn for_each_event(
        &self,
        inputs: &[Input],
        mut visit: impl FnMut(&Event),
    ) -> Result<Header> {
        let merged = MergedReader::open(inputs, &self.symbol_options, None, &self.selection)?;
        let header = merged.header().clone();
        self.write_events(merged, inputs, &[], Some(&mut visit), NoMatch::Fail)?;
        Ok(header)
    }

    /// Perfetto traces can simply be concatenated. That way a system trace keeps every packet, and
    /// each input keeps its own clocks.
    fn concatenate_traces(&self, inputs: &[Input], file: &AtomicFile) -> Result<Option<u64>> {
        let clocks = self.shared_clocks(inputs)?;
        let mut total = Some(0_u64);
        for input in inputs {
            let samples = self.append_to_trace(input, clocks, file)?;
            total = total.zip(samples).map(|(total, samples)| total.saturating_add(samples));
        }
        Ok(total)
    }

    /// Returns the number of samples, if it is known.
    fn append_to_trace(
        &self,
        input: &Input,
        clocks: Option<Clocks>,
        file: &AtomicFile,
    ) -> Result<Option<u64>> {
        let is_trace = input.format == InputFormat::Perfetto;
        if is_trace && !self.changes_samples() {
            copy_trace(input, file)?;
            return Ok(None);
        }
        let inputs = std::slice::from_ref(input);
        let merged = MergedReader::open(inputs, &self.symbol_options, clocks, &self.selection)?;
        if !merged.inputs_without_samples().is_empty() {
            copy_trace(input, file)?;
            return Ok(Some(0));
        }
        let outputs = [(OutputFormat::Perfetto, file)];
        let samples = self.write_events(merged, inputs, &outputs, None, NoMatch::Warn)?;
        if is_trace {
            input.copy_all_but_samples(file.handle()?)?;
        }
        Ok(Some(samples))
    }

    fn changes_samples(&self) -> bool {
        self.symbol_options.has_sources()
            || self.app.is_some()
            || self.rewrite.is_some()
            || !self.selection.keeps_all()
    }

    /// The clocks of the first trace, if another input needs them. simpleperf does not record how
    /// long the machine has been suspended, but a trace that was taken beside it does.
    fn shared_clocks(&self, inputs: &[Input]) -> Result<Option<Clocks>> {
        match inputs.iter().find(|it| it.format == InputFormat::Perfetto) {
            Some(trace) if inputs.iter().any(Input::lacks_clocks) => {
                Ok(Some(trace.reader(&self.symbol_options, None)?.header().start))
            }
            _ => Ok(None),
        }
    }

    /// The next event of `merged` with its side records, after [`Self::app`] and [`Self::rewrite`]
    /// have been applied.
    fn next_event(&self, merged: &mut MergedReader) -> Result<Option<(Event, Vec<SideRecord>)>> {
        while let Some(mut event) = merged.read()? {
            if let Some(app) = &self.app
                && let Event::Sample(Sample { thread, .. }) | Event::Thread { thread, .. } = &event
                && !app.owns(&thread.process)
            {
                continue;
            }
            let mut side_records = merged.take_side_records();
            if let (Some(rewrite), Event::Sample(sample)) = (&self.rewrite, &mut event) {
                let others = side_records.iter_mut().filter_map(SideRecord::stack_mut);
                others.chain([&mut sample.stack]).for_each(|stack| *stack = rewrite(stack));
            }
            return Ok(Some((event, side_records)));
        }
        Ok(None)
    }

    fn writer(
        &self,
        (format, file): Output<'_>,
        header: &Header,
        inputs: &[Input],
        added: u128,
    ) -> Result<Box<dyn Writer>> {
        let diagnostics = self.diagnostics.clone();
        let limited = |writer: Box<dyn Writer>| match self.limit {
            Some(limit) => Box::new(Downsampler::new(writer, format, limit)),
            None => writer,
        };
        if format != OutputFormat::Pprof {
            // A writer's tables may double as they grow.
            let memory = self.limit.map_or(WRITER_MEMORY, |it| WRITER_MEMORY.min(it.bytes / 2));
            let mut writer = limited(match format {
                OutputFormat::Html => {
                    Box::new(PageWriter::of_conversion(self, inputs, file, header)?)
                }
                _ => format.writer(file, header, self.weight, memory)?,
            });
            if format.is_picture() && !self.show_runtime_frames {
                writer = Box::new(FoldingWriter { writer, folder: RuntimeFolder::default() });
            }
            return Ok(TimelineAdapter::wrap(writer, format, header, added, diagnostics));
        }
        let roots = self.pprof.roots(inputs);
        if self.pprof.per_process {
            let inputs = inputs.iter().map(|it| it.name.clone()).collect();
            return Ok(Box::new(PerProcessWriter::new(
                file.name(),
                header,
                roots,
                inputs,
                diagnostics,
            )));
        }
        Ok(limited(Box::new(PprofWriter::new(file.handle()?, header, roots))))
    }

    /// Whether memory is limited, so that debug information must not be read unasked.
    pub(crate) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// How many more samples there would be if the sums in `inputs` were split for `outputs`.
    fn added_by_splitting(&self, inputs: &[Input], outputs: &[Output<'_>]) -> Result<u128> {
        let mut added = 0;
        if outputs.iter().any(|it| it.0.splits_sums())
            && inputs.iter().any(|it| it.format.has_sums())
        {
            let mut merged =
                MergedReader::open(inputs, &self.symbol_options, None, &self.selection)?;
            while let Some(event) = merged.read()? {
                if let Event::Sample(Sample { count, off_cpu: None, .. }) = event {
                    added += u128::from(count.saturating_sub(1));
                }
            }
        }
        Ok(added)
    }

    /// Runs one pass. Returns the number of samples.
    fn write_events(
        &self,
        mut merged: MergedReader,
        inputs: &[Input],
        outputs: &[Output<'_>],
        mut visit: EventVisitor<'_>,
        no_match: NoMatch,
    ) -> Result<u64> {
        let mut header = merged.header().clone();
        if let Some(app) = &self.app {
            header.metadata.push((Header::PACKAGE_KEY.to_owned(), app.package.clone()));
        }
        let (mut writers, added) = (Vec::new(), self.added_by_splitting(inputs, outputs)?);
        for &output in outputs {
            writers.push((self.writer(output, &header, inputs, added)?, output.1));
        }
        let mut contents = StreamContents::new(&header);
        let advises = self.advises_on_lines && self.symbol_options.requires_lines();
        let mut advice = advises.then(SymbolAdvice::default);
        let mut unused_tags: BTreeSet<_> = self.pprof.tags.iter().map(|tag| tag.0).collect();
        while let Some((event, side_records)) = self.next_event(&mut merged)? {
            contents.add(&event);
            if let Event::Sample(sample) = &event {
                unused_tags.remove(&sample.thread.process.pid);
                advice.iter_mut().for_each(|it| it.add(sample));
            }
            if let Some(visit) = &mut visit {
                visit(&event);
            }
            for (writer, file) in &mut writers {
                let written = side_records.iter().try_for_each(|it| writer.write_side_record(it));
                written.and_then(|()| writer.write(&event)).map_err(|it| file.add_context(it))?;
            }
        }

        match (merged.why_nothing_matched(), no_match) {
            (Some(message), NoMatch::Fail) => bail!(message),
            (Some(message), NoMatch::Warn) => self.diagnostics.warn(message),
            (None, _) => {}
        }
        let advice = advice.iter().flat_map(|it| it.on_own_lines(&self.symbol_options));
        advice.filter(|it| self.diagnostics.is_first(it)).for_each(|it| self.diagnostics.note(it));
        for &(format, _) in outputs {
            contents.note_omissions(format, self.weight, &header, &self.diagnostics);
        }
        if outputs.iter().any(|it| it.0 == OutputFormat::Pprof) {
            for pid in unused_tags {
                self.diagnostics
                    .warn(format_args!("--pidTag names process {pid}, which has no samples"));
            }
        }
        for (writer, file) in &mut writers {
            writer.finish().map_err(|error| file.add_context(error))?;
        }
        Ok(contents.samples)
    }
}

/// What happens if the selection leaves no sample in a pass.
#[derive(Clone, Copy)]
enum NoMatch {
    Fail,
    /// The pass covers only one of the inputs, and another may still match.
    Warn,
}

fn copy_trace(input: &Input, file: &AtomicFile) -> Result<()> {
    let is_truncated = input.copy_packets(file.handle()?)?;
    if is_truncated {
        input.warn_of_truncation();
    }
    Ok(())
}

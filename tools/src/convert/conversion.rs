//! One pass over the inputs, for all outputs.

use anyhow::{Result, bail};
use ringtap_android::App;
use ringtap_proto::pprof::PprofWriter;
use ringtap_proto::{Clocks, Event, Header, Sample, Shared, Stack, Writer};
use ringtap_unwinder::Naming;

use super::PprofOptions;
use crate::input::{Input, InputFormat};
use crate::merged::Merged;
use crate::output::{
    Contents, Format, PerProcess, Presentation, StagedFile, SymbolExport, Timeline,
};
use crate::selection::Selection;
use crate::terminal;

/// What a writer may use to remember stacks.
const WRITER_MEMORY: usize = 64 << 20;

type Target<'a> = (Format, &'a StagedFile);
pub type Visitor<'a> = Option<&'a mut dyn FnMut(&Event)>;
pub type Rewrite = Box<dyn Fn(&Shared<Stack>) -> Shared<Stack>>;

/// How inputs become outputs.
pub struct Conversion {
    pub presentation: Presentation,
    pub naming: Naming,
    /// The app whose processes are kept, if not all are.
    pub only: Option<App>,
    /// What becomes of each stack, if anything.
    pub rewrite: Option<Rewrite>,
    pub selection: Selection,
    pub pprof: PprofOptions,
}

impl Conversion {
    /// Keeps everything, in the usual presentation.
    pub fn new(naming: Naming) -> Self {
        let (presentation, only, rewrite, selection, pprof) = Default::default();
        Self { presentation, naming, only, rewrite, selection, pprof }
    }

    /// Writes all `inputs` into `file`. Returns how many samples they hold, unless packets were
    /// copied unread.
    pub fn write(
        &self,
        inputs: &[Input],
        format: Format,
        file: &StagedFile,
    ) -> Result<Option<u64>> {
        Ok(self.write_all(inputs, &[(format, file)], None)?.pop().flatten())
    }

    /// The same for several files, and `visit` sees each event. Only a Perfetto trace that is made
    /// of traces, or of several inputs, takes a pass of its own.
    pub fn write_all(
        &self,
        inputs: &[Input],
        targets: &[Target<'_>],
        visit: Visitor<'_>,
    ) -> Result<Vec<Option<u64>>> {
        let is_one_recording = matches!(inputs, [only] if only.format != InputFormat::Perfetto);
        let shares_pass = |target: &Target<'_>| is_one_recording || target.0 != Format::Perfetto;
        let shared: Vec<_> = targets.iter().copied().filter(shares_pass).collect();
        let mut samples = 0;
        if !shared.is_empty() || visit.is_some() {
            let merged = self.merge(inputs)?;
            if let Some(input) = merged.unsampled.first().filter(|_| !shared.is_empty()) {
                bail!(
                    "{} holds no CPU samples, and only a trace can hold the rest of it; write a .pftrace",
                    input.name.display()
                );
            }
            samples = self.write_events(merged, inputs, &shared, visit)?;
        }
        let each = targets.iter().map(|target| {
            if shares_pass(target) { Ok(Some(samples)) } else { self.join_traces(inputs, target.1) }
        });
        each.collect()
    }

    /// Traces can simply follow one another, so a system trace keeps every packet, and each input
    /// its own clocks.
    fn join_traces(&self, inputs: &[Input], file: &StagedFile) -> Result<Option<u64>> {
        let (clocks, mut samples) = (self.clocks(inputs)?, Some(0u64));
        for input in inputs {
            let (is_trace, alone) =
                (input.format == InputFormat::Perfetto, std::slice::from_ref(input));
            let changes = !is_trace
                || self.naming.has_sources()
                || self.only.is_some()
                || self.rewrite.is_some()
                || !self.selection.keeps_all();
            let merged =
                changes.then(|| Merged::open(alone, &self.naming, clocks, &self.selection));
            match merged.transpose()?.filter(|it| it.unsampled.is_empty()) {
                Some(merged) => {
                    let more =
                        self.write_events(merged, alone, &[(Format::Perfetto, file)], None)?;
                    samples = samples.map(|it| it.saturating_add(more));
                    if is_trace {
                        input.copy_all_but_samples(file.handle()?)?;
                    }
                }
                None => {
                    samples = samples.filter(|_| changes);
                    if input.copy_packets(file.handle()?)? {
                        input.warn_of_truncation();
                    }
                }
            }
        }
        Ok(samples)
    }

    /// simpleperf does not say how long the machine has been suspended, but a trace beside it does.
    fn clocks(&self, inputs: &[Input]) -> Result<Option<Clocks>> {
        let trace = inputs
            .iter()
            .find(|it| it.format == InputFormat::Perfetto)
            .filter(|_| inputs.iter().any(Input::lacks_clocks));
        trace.map(|trace| Ok(trace.reader(&self.naming, None)?.header().start)).transpose()
    }

    pub fn merge<'a>(&self, inputs: &'a [Input]) -> Result<Merged<'a>> {
        Merged::open(inputs, &self.naming, None, &self.selection).map(Merged::insisting)
    }

    fn next(&self, merged: &mut Merged<'_>) -> Result<Option<Event>> {
        loop {
            match (merged.next()?, &self.only) {
                (
                    Some(Event::Sample(Sample { thread, .. }) | Event::Thread { thread, .. }),
                    Some(app),
                ) if !app.owns(&thread.process) => {}
                (mut event, _) => {
                    if let (Some(Event::Sample(sample)), Some(rewrite)) =
                        (&mut event, &self.rewrite)
                    {
                        sample.stack = rewrite(&sample.stack);
                    }
                    return Ok(event);
                }
            }
        }
    }

    fn writer(
        &self,
        (format, file): Target<'_>,
        header: &Header,
        inputs: &[Input],
    ) -> Result<Box<dyn Writer>> {
        let roots = self.pprof.roots(inputs);
        Ok(match format {
            _ if self.pprof.splits(format) => {
                let inputs = inputs.iter().map(|it| it.name.clone()).collect();
                Box::new(PerProcess::new(file.name(), header, roots, inputs))
            }
            Format::Pprof => Box::new(PprofWriter::new(file.handle()?, header, roots)),
            _ => {
                let writer = format.writer(file, header, self.presentation, WRITER_MEMORY)?;
                Timeline::before(writer, format, header)
            }
        })
    }

    /// Returns the number of samples.
    fn write_events(
        &self,
        mut merged: Merged<'_>,
        inputs: &[Input],
        targets: &[Target<'_>],
        mut visit: Visitor<'_>,
    ) -> Result<u64> {
        if let Some(app) = &self.only {
            merged.header.metadata.push((Header::PACKAGE_KEY.to_owned(), app.package.clone()));
        }
        let writers =
            targets.iter().map(|&it| Ok((self.writer(it, &merged.header, inputs)?, it.1)));
        let mut writers = writers.collect::<Result<Vec<_>>>()?;
        let (mut contents, mut unused_tags) =
            (Contents::new(&merged.header), self.pprof.tagged_pids());
        while let Some(event) = self.next(&mut merged)? {
            contents.add(&event);
            if let Event::Sample(sample) = &event {
                unused_tags.remove(&sample.thread.process.pid);
            }
            visit.iter_mut().for_each(|visit| visit(&event));
            for (writer, file) in &mut writers {
                writer.write(&event).map_err(|error| file.explain(error))?;
            }
        }
        for &(format, _) in targets {
            contents.tell_what_is_left_out(format, self.presentation.weight(), &merged.header);
        }
        for pid in unused_tags.iter().filter(|_| targets.iter().any(|it| it.0 == Format::Pprof)) {
            terminal::warn(format_args!("--pidTag names process {pid}, which has no samples"));
        }
        for (writer, file) in &mut writers {
            writer.finish().map_err(|error| file.explain(error))?;
        }
        Ok(contents.samples)
    }

    pub fn each_event(&self, inputs: &[Input], mut visit: impl FnMut(&Event)) -> Result<()> {
        self.write_all(inputs, &[], Some(&mut visit)).map(drop)
    }

    pub fn export(&self, inputs: &[Input], mut export: SymbolExport) -> Result<()> {
        self.each_event(inputs, |event| export.symbols.add(event))?;
        Ok(export.write()?)
    }
}

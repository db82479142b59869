//! `ringtap convert`.

use anyhow::{Result, bail};
use clap::Args;
use ringtap_android::App;
use ringtap_proto::{Clocks, Event, Sample, Stats};
use ringtap_unwinder::Naming;
use same_file::is_same_file;

use crate::input::{Input, InputFormat, Inputs};
use crate::merged::Merged;
use crate::output::{Destination, Format, Presentation, StagedFile, SymbolExport, Written};
use crate::selection::Selection;
use crate::symbols::SymbolOptions;
use crate::{Usage, terminal};

/// What a writer may use to remember stacks.
const WRITER_MEMORY: usize = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  ringtap convert perf.data -o cpu.pftrace
  ringtap convert system.pftrace cpu.data -o both.pftrace
  ringtap convert simpleperf.data --proguard-mapping mapping.txt -o app.txt";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// NAME.data (perf.data), NAME.pftrace (Perfetto), NAME.folded, NAME.txt (perf script) or FORMAT:NAME; repeatable
    #[arg(short = 'o', long = "output", value_name = "FILE", required_unless_present = "export_symbols", value_parser = Destination::parser())]
    outputs: Vec<Destination>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pub symbols: SymbolOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    run_with(arguments, arguments.symbols.naming()?).map(drop)
}

/// Gives back what is needed to read the inputs again.
pub fn run_with(arguments: &Arguments, naming: Naming) -> Result<(Conversion, Vec<Input>)> {
    let conversion = Conversion {
        presentation: arguments.presentation,
        naming,
        only: None,
        selection: arguments.selection.clone(),
    };
    let export = arguments.symbols.export()?;
    for Destination { path, .. } in &arguments.outputs {
        if arguments
            .inputs
            .names
            .iter()
            .any(|it| it.is_file() && path.is_file() && is_same_file(it, path).unwrap_or(false))
        {
            bail!(Usage(format!(
                "{} is an input too, and would be lost; choose another name",
                path.display()
            )));
        }
    }
    let files = arguments.outputs.iter().map(|output| StagedFile::create(&output.path));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let inputs = arguments.inputs.open()?;
    for (destination, mut file) in arguments.outputs.iter().zip(files) {
        let samples =
            conversion.write(&inputs, destination.format, &file)?.map(|stats| stats.samples);
        if samples == Some(0) && destination.path.is_file() {
            let (name, inputs) = (destination.path.display(), &arguments.inputs.names);
            bail!(
                "there are no samples in {inputs:?}, so {name} is left as it is; choose a new name"
            );
        } else if samples == Some(0) {
            terminal::warn("the input has no samples");
        }
        file.commit(None)?;
        Written { destination: destination.clone(), samples: samples.unwrap_or(0) }.announce();
    }
    export.map_or(Ok(()), |export| conversion.export(&inputs, export))?;
    Ok((conversion, inputs))
}

/// How inputs become outputs.
pub struct Conversion {
    pub presentation: Presentation,
    pub naming: Naming,
    /// The app whose processes are kept, if not all are.
    pub only: Option<App>,
    pub selection: Selection,
}

impl Conversion {
    /// Keeps everything, in the usual presentation.
    pub fn new(naming: Naming) -> Self {
        Self {
            presentation: Presentation::default(),
            naming,
            only: None,
            selection: Selection::default(),
        }
    }
    /// Writes all `inputs` into `file`. Returns what they hold, unless packets were copied unread.
    pub fn write(
        &self,
        inputs: &[Input],
        format: Format,
        file: &StagedFile,
    ) -> Result<Option<Stats>> {
        let mut stats = Stats::default();
        if format == Format::PerfData && self.naming.wants_lines() {
            terminal::say(
                "note: perf.data has no room for source lines or inlined functions; .pftrace, .pb.gz and .json have",
            );
        }
        if format != Format::Perfetto {
            let merged = self.merge(inputs)?;
            if let Some(input) = merged.unsampled.first() {
                bail!(
                    "{} holds no CPU samples, and only a trace can hold the rest of it; write a .pftrace",
                    input.name.display()
                );
            }
            return self.write_events(merged, format, file, &mut stats).map(|()| Some(stats));
        }
        // Traces can simply follow one another, so a system trace keeps every packet.
        let (clocks, mut is_counted) = (self.clocks(inputs)?, true);
        for input in inputs {
            let is_trace = input.format == InputFormat::Perfetto;
            let changes = !is_trace
                || self.naming.has_sources()
                || self.only.is_some()
                || !self.selection.keeps_all();
            let merged = changes
                .then(|| {
                    Merged::open(std::slice::from_ref(input), &self.naming, clocks, &self.selection)
                })
                .transpose()?;
            match merged.filter(|it| it.unsampled.is_empty()) {
                Some(merged) if !is_trace => self.write_events(merged, format, file, &mut stats)?,
                Some(merged) => {
                    self.write_events(merged, format, file, &mut stats)?;
                    input.copy_all_but_samples(file.handle()?)?;
                }
                None => {
                    is_counted &= changes;
                    if input.copy_packets(file.handle()?)? {
                        input.warn_of_truncation();
                    }
                }
            }
        }
        Ok(is_counted.then_some(stats))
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
        Merged::open(inputs, &self.naming, None, &self.selection)
    }

    fn next(&self, merged: &mut Merged<'_>) -> Result<Option<Event>> {
        loop {
            match (merged.next()?, &self.only) {
                (
                    Some(Event::Sample(Sample { thread, .. }) | Event::Thread { thread, .. }),
                    Some(app),
                ) if !app.owns(&thread.process) => {}
                (event, _) => return Ok(event),
            }
        }
    }

    fn write_events(
        &self,
        mut merged: Merged<'_>,
        format: Format,
        file: &StagedFile,
        stats: &mut Stats,
    ) -> Result<()> {
        let mut writer = format.writer(file, &merged.header, self.presentation, WRITER_MEMORY)?;
        while let Some(event) = self.next(&mut merged)? {
            stats.add(&event);
            writer.write(&event).map_err(|error| file.explain(error))?;
        }
        Ok(writer.finish().map_err(|error| file.explain(error))?)
    }

    pub fn each_event(&self, inputs: &[Input], mut visit: impl FnMut(&Event)) -> Result<()> {
        let mut merged = self.merge(inputs)?;
        while let Some(event) = self.next(&mut merged)? {
            visit(&event);
        }
        Ok(())
    }

    pub fn export(&self, inputs: &[Input], mut export: SymbolExport) -> Result<()> {
        self.each_event(inputs, |event| export.symbols.add(event))?;
        Ok(export.write()?)
    }
}

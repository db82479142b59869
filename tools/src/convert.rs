//! `ringtap convert`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use ringtap_proto::{Event, Header, Reader};

use crate::input::{Input, cannot_read};
use crate::output::{Destination, Format, Presentation, StagedFile, Written};
use crate::terminal;

/// What a writer may use to remember stacks.
const WRITER_MEMORY: usize = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  ringtap convert perf.data -o cpu.pftrace
  ringtap convert system.pftrace cpu.data -o both.pftrace";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    /// ringtap's perf.data files and any Perfetto traces, gzipped or not; several are merged
    #[arg(value_name = "IN", default_value = "-")]
    inputs: Vec<PathBuf>,

    /// A file to write: NAME.data (perf.data), NAME.pftrace (Perfetto), NAME.folded or FORMAT:NAME; repeatable
    #[arg(short = 'o', long = "output", value_name = "FILE", required = true, value_parser = Destination::parser())]
    outputs: Vec<Destination>,
    #[command(flatten)]
    presentation: Presentation,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let files = arguments.outputs.iter().map(|output| StagedFile::create(&output.path));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let inputs =
        arguments.inputs.iter().map(|name| Input::open(name)).collect::<Result<Vec<_>>>()?;
    for (destination, mut file) in arguments.outputs.iter().zip(files) {
        let samples = convert(&inputs, destination.format, arguments.presentation, &file)?;
        if samples == Some(0) {
            terminal::warn("the input has no samples");
        }
        file.commit(None)?;
        Written { destination: destination.clone(), samples: samples.unwrap_or(0) }.announce();
    }
    Ok(())
}

/// Writes all `inputs` into `file`. Returns the number of samples, unless packets were copied unread.
pub fn convert(
    inputs: &[Input],
    format: Format,
    presentation: Presentation,
    file: &StagedFile,
) -> Result<Option<u64>> {
    if format != Format::Perfetto {
        return merge(inputs, format, presentation, file).map(Some);
    }
    // Traces can simply follow one another, so a system trace keeps every packet.
    let mut total = Some(0);
    for input in inputs {
        if input.format == Format::Perfetto {
            total = None;
            if input.copy_packets(file.handle()?)? {
                warn_of_truncation(input);
            }
        } else {
            let samples = merge(std::slice::from_ref(input), format, presentation, file)?;
            total = total.map(|total| total + samples);
        }
    }
    Ok(total)
}

fn warn_of_truncation(input: &Input) {
    terminal::warn(format_args!(
        "{} is cut short, and only its whole part is used",
        input.name.display()
    ));
}

/// One input, on its way into a merged stream.
struct Source<'a> {
    input: &'a Input,
    reader: Box<dyn Reader>,
    /// Where each of its event types is in the merged header.
    places: Vec<usize>,
    next: Option<Event>,
}

impl Source<'_> {
    /// Gives the event that was next, and reads another.
    fn advance(&mut self) -> Result<Option<Event>> {
        let mut event = self.reader.read().with_context(|| cannot_read(&self.input.name))?;
        match &mut event {
            Some(Event::Sample(sample)) => sample.event = self.places[sample.event],
            None if self.reader.is_truncated() => warn_of_truncation(self.input),
            _ => {}
        }
        Ok(std::mem::replace(&mut self.next, event))
    }
}

fn merge(
    inputs: &[Input],
    format: Format,
    presentation: Presentation,
    file: &StagedFile,
) -> Result<u64> {
    let (mut merged, mut sources) = (None::<Header>, Vec::new());
    for input in inputs {
        let reader = input.reader()?;
        if reader.header().events.is_empty() {
            bail!(
                "{} holds no CPU samples, and only a trace can hold the rest of it; write a .pftrace",
                input.name.display()
            );
        }
        let header =
            merged.get_or_insert_with(|| Header { events: Vec::new(), ..reader.header().clone() });
        let places = reader.header().events.iter().map(|event| header.add_event(event)).collect();
        let mut source = Source { input, reader, places, next: None };
        source.advance()?;
        sources.push(source);
    }
    let mut writer =
        format.writer(file, &merged.unwrap_or_default(), presentation, WRITER_MEMORY)?;
    let mut samples = 0;
    while let Some(earliest) = sources
        .iter_mut()
        .filter(|it| it.next.is_some())
        .min_by_key(|it| it.next.as_ref().map(Event::time))
        && let Some(event) = earliest.advance()?
    {
        samples += u64::from(matches!(event, Event::Sample(_)));
        writer.write(&event).map_err(|error| file.explain(error))?;
    }
    writer.finish().map_err(|error| file.explain(error))?;
    Ok(samples)
}

//! Reading what a report is about.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ringtap_proto::summary::{CallTree, Kind, Measure, Sum, Summarizer, percent};
use ringtap_proto::{Event, Stats};
use ringtap_unwinder::Naming;

use super::{Arguments, By};
use crate::input::{InputFormat, Inputs, title, warn_of_losses};
use crate::merged::Merged;
use crate::output::SymbolExport;
use crate::terminal;

pub struct Profile {
    pub tree: CallTree,
    pub measure: Measure,
    pub main: Side,
    pub base: Option<Side>,
}

/// One of the profiles in a tree.
pub struct Side {
    pub name: String,
    pub measure: Measure,
    pub sum: Sum,
    /// Of the measured samples: those whose stacks are cut.
    pub cut: u64,
    /// Of any event: the samples that were selected, those that were not, and those that were lost.
    pub selected: u64,
    pub dropped: u64,
    pub lost: u64,
    /// Whether its file would have told of every cut and loss, as only our own do.
    pub is_candid: bool,
}

struct Reading<'a> {
    arguments: &'a Arguments,
    naming: Naming,
    export: Option<SymbolExport>,
    summarizer: Summarizer,
}

impl Profile {
    pub fn read(arguments: &Arguments) -> Result<Self> {
        let (symbols, by_line) = (&arguments.symbols, arguments.by() == By::Line);
        let mut reading = Reading {
            arguments,
            naming: if by_line || arguments.inline {
                symbols.naming_with_lines()?
            } else {
                symbols.naming()?
            },
            export: symbols.export()?,
            summarizer: Summarizer::new(arguments.shape()),
        };
        let main = reading.add(arguments.inputs.or_recording().names, None)?;
        let measure = main.measure.clone();
        let base = (!arguments.base.is_empty())
            .then(|| reading.add(arguments.base.clone(), Some(&measure)));
        let (base, mut tree) = (base.transpose()?, reading.summarizer.finish());
        reading.export.map_or(Ok(()), |it| it.write())?;

        if arguments.normalize || base.as_ref().is_some_and(|it| !is_alike(&it.measure, &measure)) {
            tree.normalize();
        }
        if !measure.omitted.is_empty() {
            let (event, others) = (&measure.event, measure.omitted.join(", "));
            terminal::say(format_args!(
                "note: this shows {event}; --event chooses among the others: {others}"
            ));
        }
        if by_line && main.sum.samples > 0 && tree.places.iter().all(|it| it.line.is_none()) {
            terminal::warn(
                "no source lines were found; build with -g, and name the debug files with --symbol-paths",
            );
        }
        Ok(Self { tree, measure, main, base })
    }

    /// Says how to get names, if a quarter of the weight is in one library's code that has none.
    pub fn advise_on_names(&self) {
        let unnamed = self.tree.tally(|node| {
            let place = self.tree.place(node);
            (place.kind == Kind::Unnamed && !place.library.is_empty()).then_some(&*place.library)
        });
        let whole = self.tree.total().weight;
        let worst = unnamed.into_iter().map(|(library, it)| (it.own.weight, library)).max();
        if let Some((weight, library)) = worst.filter(|it| it.0 > whole / 4) {
            let advice = match library.starts_with("perf-") && library.ends_with(".map") {
                true => "generated code that has no names; record Node with --perf-prof, or Java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit".to_owned(),
                false => format!("code of {library} that has no names; install its debug package, or name its debug file with --symbol-paths or a server with --debuginfod"),
            };
            terminal::say(format_args!("note: {} is in {advice}", percent(weight, whole)));
        }
    }
}

/// Whether the amounts of one can be taken from those of the other.
fn is_alike(a: &Measure, b: &Measure) -> bool {
    a.unit == b.unit
        && (a.unit != "count" || a.event.split(':').next() == b.event.split(':').next())
}

impl Reading<'_> {
    /// Adds a profile: as the base, if there is a `main` one to be like.
    fn add(&mut self, names: Vec<PathBuf>, main: Option<&Measure>) -> Result<Side> {
        let name = match &names[..] {
            [first, rest @ ..] if rest.len() > 2 => {
                format!("{} and {} more", title(first).display(), rest.len())
            }
            all => all.iter().map(|it| title(it).to_string_lossy()).collect::<Vec<_>>().join(", "),
        };
        let inputs = Inputs { names, input_format: self.arguments.inputs.input_format }.open()?;
        let mut merged = Merged::open(&inputs, &self.naming, None, &self.arguments.selection)?;
        if self.arguments.base.is_empty() {
            // In a comparison, what is selected may well be new, or gone.
            merged = merged.insisting();
        }
        if merged.header.events.is_empty() {
            bail!("{name} holds no CPU samples; look at it with ringtap open");
        }
        for input in &merged.unsampled {
            terminal::warn(format_args!("{} holds no CPU samples", input.name.display()));
        }
        let same_event =
            main.and_then(|main| merged.header.events.iter().position(|it| it.name == main.event));
        let measure = Measure::new(&merged.header, same_event.unwrap_or(0));

        let (mut stats, mut total, mut cut) = (Stats::default(), Sum::default(), 0_u64);
        while let Some(event) = merged.next()? {
            stats.add(&event);
            self.export.iter_mut().for_each(|it| it.symbols.add(&event));
            let Event::Sample(sample) = event else { continue };
            let Some(sum) = measure.of(&sample) else { continue };
            total += sum;
            cut = cut.saturating_add(if sample.stack.verdict.is_cut() { sum.samples } else { 0 });
            let as_base = Sum { base: sum.weight, ..Sum::default() };
            self.summarizer.add(&sample, if main.is_some() { as_base } else { sum })?;
        }
        if self.arguments.output.is_some() {
            warn_of_losses(&inputs); // a table has them in its heading
        }
        let (selected, dropped, lost) = (stats.samples, merged.dropped(), stats.lost());
        let is_studios = inputs.iter().any(|it| it.format == InputFormat::Studio);
        let is_candid = !merged.header.is_imported && !merged.header.is_untimed && !is_studios;
        Ok(Side { name, measure, sum: total, cut, selected, dropped, lost, is_candid })
    }
}

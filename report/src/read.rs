//! Adding up the profiles that a report is about.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ringtap_profile::input::{InputFormat, InputOptions, display_name, loss_warning};
use ringtap_profile::selection::Selection;
use ringtap_profile::symbols::SymbolAdvice;
use ringtap_profile::{MergedReader, RuntimeFolder};
use ringtap_proto::summary::{Measure, Sum, Summarizer};
use ringtap_proto::{Event, Stats};
use ringtap_unwinder::SymbolOptions;

use crate::options::ReportOptions;
use crate::report::{Report, Totals};
use crate::waiting::WaitTrimmer;

/// Reads profiles into a [`Report`].
#[non_exhaustive]
pub struct ReportReader {
    /// What the report shows.
    pub options: ReportOptions,
    /// How the profiles are opened. Its diagnostics get the report's messages too.
    pub inputs: InputOptions,
    /// Where symbols come from.
    pub symbol_options: SymbolOptions,
    /// Which samples count.
    pub selection: Selection,
    /// Whether lost samples get a warning. A table needs none, since its heading has them.
    pub warns_of_losses: bool,
}

/// Which profile of a report is being read.
#[derive(Clone, Copy)]
enum Role<'a> {
    Only,
    ComparedWithBase,
    /// It is measured by the same event as the main profile, if it has that.
    Base {
        main: &'a Measure,
    },
}

impl ReportReader {
    /// A reader that counts every sample.
    pub fn new(
        options: ReportOptions,
        inputs: InputOptions,
        symbol_options: SymbolOptions,
    ) -> Self {
        Self {
            options,
            inputs,
            symbol_options,
            selection: Selection::default(),
            warns_of_losses: false,
        }
    }

    /// Merges the inputs that `main` names, and compares them with those of `base`, if there are
    /// any. `visit` sees each selected event of both.
    pub fn read(
        self,
        main: &[PathBuf],
        base: &[PathBuf],
        visit: &mut dyn FnMut(&Event),
    ) -> Result<Report> {
        let has_base = !base.is_empty();
        let mut summarizer = self.options.summarizer(has_base);
        let role = if has_base { Role::ComparedWithBase } else { Role::Only };
        let mut advice = SymbolAdvice::default();
        let visit = &mut |event: &Event| {
            if let Event::Sample(sample) = event {
                advice.add(sample);
            }
            visit(event);
        };
        let main = self.add(main, role, &mut summarizer, visit)?;
        let base = has_base
            .then(|| self.add(base, Role::Base { main: &main.measure }, &mut summarizer, visit))
            .transpose()?;

        let (mut tree, details) = summarizer.finish_with_details();
        if self.options.normalize
            || base.as_ref().is_some_and(|it| !is_comparable(&it.measure, &main.measure))
        {
            tree.normalize();
        }
        let diagnostics = &self.inputs.diagnostics;
        if !main.measure.omitted.is_empty() {
            let (event, others) = (&main.measure.event, main.measure.omitted.join(", "));
            diagnostics.note(format_args!(
                "this shows {event}; --event chooses among the others: {others}"
            ));
        }
        let Self { options, symbol_options, .. } = self;
        let report = Report { options, tree, details, main, base, symbol_options, advice };
        report.advise_on_lines(diagnostics);
        Ok(report)
    }

    fn add(
        &self,
        arguments: &[PathBuf],
        role: Role<'_>,
        summarizer: &mut Summarizer,
        visit: &mut dyn FnMut(&Event),
    ) -> Result<Totals> {
        let diagnostics = &self.inputs.diagnostics;
        let name = list_of_names(arguments);
        let inputs = self.inputs.open_arguments(arguments)?;
        let mut merged = MergedReader::open(&inputs, &self.symbol_options, None, &self.selection)?;
        let header = merged.header().clone();
        if header.events.is_empty() {
            bail!("{name} holds no CPU samples; look at it with ringtap open");
        }
        for input in merged.inputs_without_samples() {
            diagnostics.warn(format_args!("{} holds no CPU samples", input.name.display()));
        }
        let event = match role {
            Role::Base { main } => header.events.iter().position(|it| it.name == main.event),
            Role::Only | Role::ComparedWithBase => None,
        };
        let measure = Measure::new(&header, event.unwrap_or(0));
        let is_from_studio = inputs.iter().any(|it| it.format == InputFormat::Studio);
        let records_losses = !header.is_imported && !header.is_untimed && !is_from_studio;

        let mut stats = Stats::default();
        let mut total = Sum::default();
        let mut cut = Sum::default();
        let mut folder = (!self.options.show_runtime_frames).then(RuntimeFolder::default);
        let mut trimmer = self.options.trims_waits.then(WaitTrimmer::default);
        while let Some(event) = merged.read()? {
            stats.add(&event);
            visit(&event);
            let Event::Sample(mut sample) = event else { continue };
            folder.iter_mut().for_each(|it| it.fold(&mut sample));
            trimmer.iter_mut().for_each(|it| it.trim(&mut sample));
            let Some(sum) = measure.of(&sample) else { continue };
            total += sum;
            if sample.stack.verdict.is_cut() {
                cut += sum;
            }
            let sum = match role {
                Role::Base { .. } => Sum { base: sum.weight, ..Sum::default() },
                Role::Only | Role::ComparedWithBase => sum,
            };
            summarizer.add(&sample, sum)?;
        }

        match (merged.why_nothing_matched(), role) {
            (Some(message), Role::Only) => bail!(message),
            // In a comparison, the selected code may well be new, or gone.
            (Some(message), _) => diagnostics.warn(message),
            (None, _) => {}
        }
        if self.warns_of_losses
            && let Some(warning) = loss_warning(&inputs)
        {
            diagnostics.warn(warning);
        }
        Ok(Totals {
            name,
            header,
            measure,
            sum: total,
            cut,
            selected: stats.samples,
            filtered: merged.filtered_samples(),
            lost: stats.lost(),
            records_losses,
        })
    }
}

fn list_of_names(arguments: &[PathBuf]) -> String {
    match arguments {
        [first, rest @ ..] if rest.len() > 2 => {
            format!("{} and {} more", display_name(first).display(), rest.len())
        }
        all => {
            all.iter().map(|it| display_name(it).to_string_lossy()).collect::<Vec<_>>().join(", ")
        }
    }
}

/// Whether amounts of one measure can be subtracted from those of the other.
fn is_comparable(a: &Measure, b: &Measure) -> bool {
    a.unit == b.unit
        && (a.unit != "count" || a.event.split(':').next() == b.event.split(':').next())
}

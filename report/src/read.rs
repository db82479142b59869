//! Adding up the profiles that a report is about.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, bail};
use ringtap_profile::input::{Input, InputFormat, InputOptions, display_name, loss_warning};
use ringtap_profile::selection::Selection;
use ringtap_profile::symbols::SymbolAdvice;
use ringtap_profile::{MergedReader, RuntimeFolder};
use ringtap_proto::summary::{Measure, Sum, Summarizer};
use ringtap_proto::{Event, Sample, Stats};
use ringtap_unwinder::SymbolOptions;

use crate::comparison::{self, is_comparable};
use crate::gate::Run;
use crate::moved_lines::{MovedLines, SampledLines};
use crate::options::{By, ReportOptions};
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
        let mut lines = (has_base && self.options.by == By::Line).then(SampledLines::default);
        let (mut main, main_runs) = self.add(main, role, &mut summarizer, &mut lines, visit)?;
        let role = Role::Base { main: &main.measure };
        let (mut base, base_runs) = has_base
            .then(|| self.add(base, role, &mut summarizer, &mut lines, visit))
            .transpose()?
            .unzip();
        let mut gate = None;
        if let Some((base, base_runs)) = base.as_ref().zip(base_runs) {
            comparison::note_runs(&main, base, &self.options, &self.inputs.diagnostics);
            gate = comparison::judge(&self.options, [(&main, &main_runs), (base, &base_runs)])?;
        }

        let (mut tree, mut details) = summarizer.finish_with_details();
        if self.options.average {
            comparison::average(&mut tree, &mut details, &mut main, base.as_mut());
        }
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
        let report = Report { options, tree, details, main, base, gate, symbol_options, advice };
        report.advise_on_lines(diagnostics);
        Ok(report)
    }

    /// Adds one profile to `summarizer`. Returns its totals and, if there is a gate, its runs.
    /// If lines are compared, the main profile fills `lines`, and the base takes their numbers.
    fn add(
        &self,
        arguments: &[PathBuf],
        role: Role<'_>,
        summarizer: &mut Summarizer,
        lines: &mut Option<SampledLines>,
        visit: &mut dyn FnMut(&Event),
    ) -> Result<(Totals, Vec<Run>)> {
        let name = list_of_names(arguments);
        let inputs = self.inputs.open_arguments(arguments)?;
        let is_base = matches!(role, Role::Base { .. });
        let new_lines = lines.take_if(|_| is_base);
        let mut moved = new_lines
            .map(|new| anyhow::Ok(MovedLines::new(self.sampled_lines(&inputs)?, new)))
            .transpose()?;
        let mut trimmer = self.options.trims_waits.then(WaitTrimmer::default);
        let (mut totals, mut runs) = (None::<Totals>, Vec::new());
        for inputs in inputs.chunks(if self.options.average { 1 } else { usize::MAX }) {
            let mut run = self.options.fail_above.map(|_| Run::summarizer());
            let add = &mut |mut sample: Sample, sum: Sum| {
                run.iter_mut().try_for_each(|it| it.add(&sample, sum))?;
                lines.iter_mut().for_each(|it| it.add(&sample));
                moved.iter_mut().for_each(|it| it.renumber(&mut sample));
                trimmer.iter_mut().for_each(|it| it.trim(&mut sample));
                summarizer.add(
                    &sample,
                    if is_base { Sum { base: sum.weight, ..Sum::default() } } else { sum },
                )
            };
            let name = if self.options.average {
                inputs[0].name.display().to_string()
            } else {
                name.clone()
            };
            let read = self.read_run(name, inputs, role, totals.as_ref(), add, visit)?;
            totals = Some(match totals {
                Some(earlier) => comparison::add_run(earlier, read)?,
                None => read,
            });
            runs.extend(run.map(|it| Run::new(&it.finish())));
        }
        if self.warns_of_losses
            && let Some(warning) = loss_warning(&inputs)
        {
            self.inputs.diagnostics.warn(warning);
        }
        let Some(totals) = totals else { bail!("{name} holds no profile; name one that does") };
        Ok((Totals { name, runs: inputs.len(), ..totals }, runs))
    }

    fn sampled_lines(&self, inputs: &[Input]) -> Result<SampledLines> {
        let mut merged =
            MergedReader::open(inputs, &self.symbol_options, None, &Selection::default())?;
        let mut lines = SampledLines::default();
        while let Some(event) = merged.read()? {
            if let Event::Sample(sample) = event {
                lines.add(&sample);
            }
        }
        Ok(lines)
    }

    /// Merges `inputs`, and gives `add` each sample that counts. They are measured by the same event
    /// as the `earlier` runs, if they have that.
    fn read_run(
        &self,
        name: String,
        inputs: &[Input],
        role: Role<'_>,
        earlier: Option<&Totals>,
        add: &mut dyn FnMut(Sample, Sum) -> io::Result<()>,
        visit: &mut dyn FnMut(&Event),
    ) -> Result<Totals> {
        let diagnostics = &self.inputs.diagnostics;
        let mut merged = MergedReader::open(inputs, &self.symbol_options, None, &self.selection)?;
        let header = merged.header().clone();
        if header.events.is_empty() {
            bail!("{name} holds no CPU samples; look at it with ringtap open");
        }
        for input in merged.inputs_without_samples() {
            diagnostics.warn(format_args!("{} holds no CPU samples", input.name.display()));
        }
        let model = match role {
            Role::Base { main } => Some(main),
            Role::Only | Role::ComparedWithBase => earlier.map(|it| &it.measure),
        };
        let event =
            model.and_then(|model| header.events.iter().position(|it| it.name == model.event));
        let mut totals = Totals::new(name, header, event.unwrap_or(0));
        totals.records_losses &= inputs.iter().all(|it| it.format != InputFormat::Studio);

        let mut stats = Stats::default();
        let mut folder = (!self.options.show_runtime_frames).then(RuntimeFolder::default);
        while let Some(event) = merged.read()? {
            stats.add(&event);
            visit(&event);
            let Event::Sample(mut sample) = event else { continue };
            folder.iter_mut().for_each(|it| it.fold(&mut sample));
            if let Some(sum) = totals.add(&sample) {
                add(sample, sum)?;
            }
        }

        match (merged.why_nothing_matched(), role) {
            (Some(message), Role::Only) => bail!(message),
            // In a comparison, the selected code may well be new, or gone.
            (Some(message), _) => diagnostics.warn(message),
            (None, _) => {}
        }
        Ok(Totals {
            selected: stats.samples,
            filtered: merged.filtered_samples(),
            lost: stats.lost(),
            ..totals
        })
    }
}

pub fn list_of_names(arguments: &[PathBuf]) -> String {
    match arguments {
        [first, rest @ ..] if rest.len() > 2 => {
            format!("{} and {} more", display_name(first).display(), rest.len())
        }
        all => {
            all.iter().map(|it| display_name(it).to_string_lossy()).collect::<Vec<_>>().join(", ")
        }
    }
}

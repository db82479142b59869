//! The sums that a report is made from.

use ringtap_profile::Diagnostics;
use ringtap_profile::symbols::SymbolAdvice;
use ringtap_proto::summary::{CallTree, Details, Kind, Measure, Place, Sum, percent};
use ringtap_proto::{Header, Sample};
use ringtap_unwinder::SymbolOptions;

use crate::gate::Gate;
use crate::options::{By, ReportOptions, View};

/// A profile that has been added up, perhaps together with a base profile to compare it with.
pub struct Report {
    pub(crate) options: ReportOptions,
    pub(crate) tree: CallTree,
    pub(crate) details: Details,
    pub(crate) main: Totals,
    pub(crate) base: Option<Totals>,
    pub(crate) gate: Option<Gate>,
    pub(crate) symbol_options: SymbolOptions,
    pub(crate) advice: SymbolAdvice,
}

/// The totals of one of a report's profiles, which its heading shows.
pub(crate) struct Totals {
    pub name: String,
    pub header: Header,
    pub measure: Measure,
    pub sum: Sum,
    /// The part of `sum` that has truncated stacks.
    pub cut: Sum,
    /// How many samples of any event passed the selection.
    pub selected: u64,
    /// How many did not.
    pub filtered: u64,
    /// How many were lost while recording.
    pub lost: u64,
    /// Whether the file records every truncated stack and lost sample, as only ringtap's own do.
    /// Otherwise a count of 0 proves nothing, and is not shown.
    pub records_losses: bool,
    /// How many inputs it was read from.
    pub runs: usize,
}

impl Totals {
    /// Those of one run without samples, which is measured by its event number `event`.
    pub fn new(name: String, header: Header, event: usize) -> Self {
        let (sum, cut, selected, filtered, lost) = Default::default();
        let measure = Measure::new(&header, event);
        let records_losses = !header.is_imported && !header.is_untimed;
        Self { name, header, measure, sum, cut, selected, filtered, lost, records_losses, runs: 1 }
    }

    /// Adds `sample` to the sums, if the measure counts it, and returns its own.
    pub fn add(&mut self, sample: &Sample) -> Option<Sum> {
        let sum = self.measure.of(sample)?;
        self.sum += sum;
        if sample.stack.verdict.is_cut() {
            self.cut += sum;
        }
        Some(sum)
    }
}

impl Report {
    /// What messages call the main profile.
    pub fn name(&self) -> &str {
        &self.main.name
    }

    /// The call tree of all selected samples.
    pub fn tree(&self) -> &CallTree {
        &self.tree
    }

    /// The event and the unit of the tree's weights.
    pub fn measure(&self) -> &Measure {
        &self.main.measure
    }

    /// The verdict, if [`ReportOptions::fail_above`] asks for one.
    pub fn gate(&self) -> Option<&Gate> {
        self.gate.as_ref()
    }

    /// The time off the CPU in which threads were ready to run.
    pub(crate) fn preempted(&self) -> u64 {
        self.details.preempted.values().fold(0, |sum, &it| sum.saturating_add(it))
    }

    /// The parts of a place's own time off the CPU in which its thread slept, and was preempted.
    pub(crate) fn sleeping_and_preempted(&self, place: usize, own: Sum) -> [u64; 2] {
        let preempted = self.details.preempted.get(&place).map_or(0, |&it| it);
        [own.off_cpu.saturating_sub(preempted), preempted]
    }

    /// Whether each row is all of a place, so that the above holds for it.
    pub(crate) fn has_whole_places(&self) -> bool {
        let ReportOptions { view, by, is_inverted, .. } = &self.options;
        matches!(view, View::Top) && !by.is_group() && !is_inverted
    }

    /// That of the process which `place` stands for, as [`Group::name`] spells it.
    ///
    /// [`Group::name`]: ringtap_proto::summary::Group::name
    pub(crate) fn command_line(&self, place: &Place) -> Option<&str> {
        let is_process = matches!(self.options.by, By::Process) && place.kind == Kind::Label;
        let (name, pid) = place.name.strip_suffix(')').filter(|_| is_process)?.rsplit_once(" (")?;
        self.main.header.command_line_of(pid.parse().ok()?, name)
    }

    /// What a row stands for, with the address apart from the name if it has one.
    pub(crate) fn place(&self, index: usize) -> (Place, Option<u64>) {
        let place = self.tree.places[index].clone();
        let Some(frame) = self.details.frames.get(&index) else { return (place, None) };
        let name = frame.names().next().unwrap_or_default().into();
        (Place { name, ..place }, frame.code_address())
    }

    /// Says how to get the source lines that were asked for and are missing.
    pub(crate) fn advise_on_lines(&self, diagnostics: &Diagnostics) {
        if !self.symbol_options.requires_lines() && self.options.by != By::Line {
            return;
        }
        let own = self.advice.on_own_lines(&self.symbol_options);
        own.iter().for_each(|it| diagnostics.warn(it));
        if own.is_empty()
            && matches!(self.options.by, By::Line | By::Address)
            && self.main.sum.samples > 0
            && self.tree.places.iter().all(|it| it.line.is_none())
        {
            let remedy = self.advice.on_lines();
            diagnostics.warn(format_args!("no source lines were found; {remedy}"));
        }
    }

    /// Says how to get symbols, if over a quarter of the weight is in unnamed code of one library,
    /// or below such code of the user's own.
    pub fn advise_on_symbols(&self, diagnostics: &Diagnostics) {
        let unnamed = self.tree.tally(|node| {
            let place = self.tree.place(node);
            (place.kind == Kind::Unnamed && !place.library.is_empty()).then_some(&*place.library)
        });
        let whole = self.tree.total().weight;
        let busiest = unnamed.iter().map(|(&library, it)| (it.own.weight, library, "is in")).max();
        let own = unnamed.iter().filter(|it| self.advice.is_users(it.0));
        let own = own.map(|(&library, it)| (it.total.weight, library, "runs through")).max();
        let mut worst: Vec<_> =
            busiest.into_iter().chain(own).filter(|it| it.0 > whole / 4).collect();
        worst.dedup_by_key(|it| it.1);
        for (weight, library, verb) in worst {
            let mut advice = self.advice.on_names(&self.symbol_options);
            if let Some((_, advice)) = advice.find(|it| it.0 == library) {
                diagnostics.note(format_args!("{} {verb} {advice}", percent(weight, whole)));
            }
        }
    }
}

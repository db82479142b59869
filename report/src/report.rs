//! The sums that a report is made from.

use std::collections::HashMap;

use ringtap_profile::Diagnostics;
use ringtap_proto::summary::{CallTree, Kind, Measure, Sum, percent};

use crate::options::ReportOptions;

/// A profile that has been added up, perhaps together with a base profile to compare it with.
pub struct Report {
    pub(crate) options: ReportOptions,
    pub(crate) tree: CallTree,
    pub(crate) main: Totals,
    pub(crate) base: Option<Totals>,
    /// What would name the unnamed code of each library.
    pub(crate) advice: HashMap<String, String>,
}

/// The totals of one of a report's profiles, which its heading shows.
pub(crate) struct Totals {
    pub name: String,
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

    /// Says how to get symbols, if over a quarter of the weight is in unnamed code of one library.
    pub fn advise_on_symbols(&self, diagnostics: &Diagnostics) {
        let unnamed = self.tree.tally(|node| {
            let place = self.tree.place(node);
            (place.kind == Kind::Unnamed && !place.library.is_empty()).then_some(&*place.library)
        });
        let whole = self.tree.total().weight;
        let worst = unnamed.into_iter().map(|(library, it)| (it.own.weight, library)).max();
        if let Some((weight, library)) = worst.filter(|it| it.0 > whole / 4)
            && let Some(advice) = self.advice.get(library)
        {
            diagnostics.note(format_args!("{} is in {advice}", percent(weight, whole)));
        }
    }
}

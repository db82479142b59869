//! What a report shows.

use regex_lite::Regex;
use ringtap_proto::summary::{Grain, Group, Shape, Summarizer};

/// What a report shows. The default is every function, ranked by its own time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// How the rows are arranged.
    pub view: View,
    /// What a row stands for.
    pub by: By,
    /// The key for [`By::Label`].
    pub label: String,
    /// What [`View::Top`] ranks functions, lines and libraries by.
    pub order: Order,
    /// The largest number of rows in a list, if there is a limit.
    pub max_rows: Option<usize>,
    /// Rows with a smaller share of the total are hidden.
    pub min_percent: f64,
    /// Whether a base profile is scaled to the same total, so that shares are compared.
    pub normalize: bool,
    /// Whether each input is one run, and a profile is the mean of its runs and not their sum.
    pub average: bool,
    /// With a base: the growth in percent above which the report's [`Gate`](crate::Gate) fails.
    pub fail_above: Option<f64>,
    /// The share of the total from which the gate judges a function, if not 2%.
    pub gate_min_percent: Option<f64>,
    /// Whether stacks keep the frames that a [`RuntimeFolder`](ringtap_profile::RuntimeFolder) takes out.
    pub show_runtime_frames: bool,
    /// Whether the tree starts with the innermost functions, and leads to their callers.
    pub is_inverted: bool,
    /// Whether an off-CPU stack ends at the program's own function that waited.
    pub trims_waits: bool,
}

/// How the rows of a report are arranged.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum View {
    /// A ranked list.
    #[default]
    Top,
    /// The call tree, from the roots down.
    Tree,
    /// The functions that match, each with its callers and callees.
    Callers(Regex),
    /// The call tree with a root for each thread name, for drawing as a flame graph.
    FlameGraph,
}

/// What samples are added up by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum By {
    /// A function.
    #[default]
    Function,
    /// A source line.
    Line,
    /// An instruction's address.
    Address,
    /// A program or library.
    Library,
    /// A thread.
    Thread,
    /// A process.
    Process,
    /// A control group.
    Container,
    /// A value of the label [`ReportOptions::label`].
    Label,
}

/// What rows are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// The weight of the samples in a function itself: perf's "self", and pprof's "flat".
    #[default]
    Own,
    /// That, and the weight in all that it calls: perf's "children", and pprof's "cum".
    Total,
}

impl By {
    /// Whether a row stands for a group of whole stacks, and not for code.
    pub(crate) fn is_group(self) -> bool {
        self == Self::Label || self.group().is_some()
    }

    /// The grouping of stacks by their thread that it needs.
    fn group(self) -> Option<Group> {
        match self {
            Self::Thread => Some(Group::Thread),
            Self::Process => Some(Group::Process),
            Self::Container => Some(Group::Container),
            Self::Function | Self::Line | Self::Address | Self::Library | Self::Label => None,
        }
    }
}

impl ReportOptions {
    pub(crate) fn summarizer(&self, has_base: bool) -> Summarizer {
        let plain = Summarizer::new(self.shape(has_base));
        let summarizer = match self.by {
            By::Address => plain.by_address(),
            By::Label => plain.by_label(&self.label),
            _ => plain,
        };
        if self.is_inverted { summarizer.inverted() } else { summarizer }
    }

    pub(crate) fn shape(&self, has_base: bool) -> Shape {
        let grain = match self.by {
            By::Line => Grain::Line,
            By::Library => Grain::Library,
            _ => Grain::Function,
        };
        let is_flame_graph = matches!(self.view, View::FlameGraph);
        let group = self.by.group().or(is_flame_graph.then_some(Group::ThreadName));
        Shape { grain, group, compares: has_base }
    }
}

//! What a user can select samples by.

use regex_lite::Regex;

use super::TimeRange;

/// Which samples are wanted. A sample must pass every field that is set, and it passes a list by
/// matching any one entry. The default keeps all samples.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Only these processes.
    pub processes: Vec<TaskPattern>,
    /// Only these threads.
    pub threads: Vec<TaskPattern>,
    /// Only control groups whose path contains one of these.
    pub containers: Vec<String>,
    /// Only samples that have, for each key in this list, one of its values as a label.
    pub labels: Vec<(String, String)>,
    /// Only the events of these names. The merged header lists them in this order.
    pub events: Vec<String>,
    /// Only this range of time.
    pub time: Option<TimeRange>,
    /// Only the time on the CPU.
    pub on_cpu: bool,
    /// Only the time off the CPU.
    pub off_cpu: bool,
    /// Only the time off the CPU in which the thread was, or was not, ready to run.
    pub preempted: Option<bool>,
    /// Only stacks with a function that matches.
    pub focus: Vec<Regex>,
    /// No stacks with a function that matches.
    pub ignore: Vec<Regex>,
    /// The stacks that pass lose the functions whose name, source file or library matches.
    pub hide: Vec<Regex>,
    /// They keep only the functions that match in that way.
    pub show: Vec<Regex>,
}

impl Selection {
    /// Whether no field is set.
    pub fn keeps_all(&self) -> bool {
        self.processes.is_empty()
            && self.threads.is_empty()
            && self.containers.is_empty()
            && self.labels.is_empty()
            && self.events.is_empty()
            && self.time.is_none()
            && !self.on_cpu
            && !self.off_cpu
            && self.focus.is_empty()
            && self.ignore.is_empty()
            && self.preempted.is_none()
            && self.hide.is_empty()
            && self.show.is_empty()
    }
}

/// Matches a process or a thread. A name may look like a number or a regular expression, so the text
/// is tried as a list of ids, as an exact name, and as a regular expression for the whole name.
#[derive(Clone)]
pub struct TaskPattern {
    text: String,
    ids: Vec<u32>,
    whole_name: Option<Regex>,
}

impl TaskPattern {
    /// Fails only for an empty text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.is_empty() {
            return Err("give an id or a name");
        }
        let ids = text.split(',').map(|it| it.trim().parse().ok()).collect::<Option<_>>();
        let whole_name = Regex::new(&format!("^(?:{text})$")).ok();
        Ok(Self { text: text.to_owned(), ids: ids.unwrap_or_default(), whole_name })
    }

    pub(super) fn matches(&self, id: u32, name: &str) -> bool {
        self.ids.contains(&id)
            || self.text == name
            || self.whole_name.as_ref().is_some_and(|it| it.is_match(name))
    }
}

//! Translates between a sample's thread and pprof labels, in both directions. The keys that are
//! written are those of instrumentsToPprof. Those of perf_to_profile are accepted too.

use crate::labels::with_process;
use crate::{Label, OffCpu, Process, Sample, Shared, Thread};

const PID: &[&str] = &["pid"];
const TID: &[&str] = &["tid"];
const PROCESS: &[&str] = &["process_name", "comm"];
const THREAD: &[&str] = &["thread_name", "thread_comm"];
const CGROUP: &[&str] = &["cgroup"];
const STATE: &[&str] = &["off_cpu"];
const PREEMPTED: &str = "preempted";

/// Whether `label` only repeats what a sample's thread and off-CPU state say, as `pid` does.
pub fn describes_thread(label: &Label) -> bool {
    [PID, TID, PROCESS, THREAD, CGROUP, STATE].iter().any(|keys| keys.contains(&label.key()))
}

/// All labels of a sample. Those of one that was read from a pprof file describe its thread
/// already, and are left as they are.
pub fn of_sample(sample: &Sample, ids_as_text: bool) -> Vec<Label> {
    let (own, thread) = (sample.labels.as_deref().map_or(&[][..], Vec::as_slice), &sample.thread);
    if own.iter().any(describes_thread) || !own.is_empty() && thread.process.pid == 0 {
        return own.to_vec();
    }
    [of_thread(thread, sample.off_cpu, ids_as_text), with_process(own, sample)].concat()
}

/// The labels for a thread of which only the process's name is to be told.
pub fn of_process_name(name: &str, off_cpu: Option<OffCpu>) -> Vec<Label> {
    let process = Shared::new(Process { name: name.to_owned(), ..Process::default() });
    of_thread(&Thread { tid: 0, name: String::new(), process }, off_cpu, false)
}

/// The labels for a thread, without those whose values are unknown. Ids are numbers by default,
/// because `pprof -tagfocus=pid=12` matches only numeric labels.
fn of_thread(thread: &Thread, off_cpu: Option<OffCpu>, ids_as_text: bool) -> Vec<Label> {
    let text = |keys: &[&str], value: &str| {
        (!value.is_empty()).then(|| Label::Text { key: keys[0].into(), value: value.into() })
    };
    let id = |keys: &[&str], id: u32| match id {
        _ if ids_as_text => text(keys, &id.to_string()),
        0 => None,
        _ => Some(Label::Number { key: keys[0].into(), value: id.into(), unit: String::new() }),
    };
    let labels = [
        id(PID, thread.process.pid),
        id(TID, thread.tid),
        text(PROCESS, &thread.process.name),
        text(THREAD, &thread.name),
        text(CGROUP, &thread.process.cgroup),
        off_cpu.and_then(|it| text(STATE, if it.preempted { PREEMPTED } else { "sleeping" })),
    ];
    labels.into_iter().flatten().collect()
}

/// The value of the first label with one of `keys`, as text. Empty if there is none.
fn value(labels: &[Label], keys: &[&str]) -> String {
    labels.iter().find(|it| keys.contains(&it.key())).map(Label::value).unwrap_or_default()
}

pub fn thread(labels: &[Label]) -> Shared<Thread> {
    let id = |keys| value(labels, keys).parse().unwrap_or(0);
    let (name, cgroup) = (value(labels, PROCESS), value(labels, CGROUP));
    let process = Shared::new(Process { pid: id(PID), name, cgroup, ..Process::default() });
    Shared::new(Thread { tid: id(TID), name: value(labels, THREAD), process })
}

/// The off-CPU state that `labels` give, for a sample of the off-CPU type.
pub fn off_cpu(labels: &[Label]) -> OffCpu {
    OffCpu { preempted: value(labels, STATE) == PREEMPTED, continues: false }
}

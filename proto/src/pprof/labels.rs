//! Translates between a sample's thread and pprof labels, in both directions. The keys that are
//! written are those of instrumentsToPprof. Those of perf_to_profile are accepted too.

use crate::{Label, OffCpu, Process, Shared, Thread};

const PID: &[&str] = &["pid"];
const TID: &[&str] = &["tid"];
const PROCESS: &[&str] = &["process_name", "comm"];
const THREAD: &[&str] = &["thread_name", "thread_comm"];
const CGROUP: &[&str] = &["cgroup"];
const STATE: &[&str] = &["off_cpu"];
const PREEMPTED: &str = "preempted";

/// Whether `label` only repeats what a sample's thread and off-CPU state say, as `pid` does.
pub fn describes_thread(label: &Label) -> bool {
    let (Label::Text { key, .. } | Label::Number { key, .. }) = label;
    [PID, TID, PROCESS, THREAD, CGROUP, STATE].iter().any(|keys| keys.contains(&key.as_str()))
}

/// The labels for a thread, without those whose values are unknown. Ids are numbers by default,
/// because `pprof -tagfocus=pid=12` matches only numeric labels.
pub fn of_thread(thread: &Thread, off_cpu: Option<OffCpu>, ids_as_text: bool) -> Vec<Label> {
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
    let found = labels.iter().find_map(|label| match label {
        Label::Text { key, value } if keys.contains(&key.as_str()) => Some(value.clone()),
        Label::Number { key, value, .. } if keys.contains(&key.as_str()) => Some(value.to_string()),
        _ => None,
    });
    found.unwrap_or_default()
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

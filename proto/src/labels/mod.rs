//! The labels of samples: what pprof files and a fleet's backend tell services and machines apart by.
//!
//! A recording's own labels, such as its host, are in its [`Header`]. Those of a process follow
//! from its name and its cgroup.

mod cgroup;

use std::collections::BTreeMap;

use crate::{Header, Label, Sample, Shared, pprof};

/// The key of the recorded machine's name.
pub const HOST: &str = "host";
/// The key that backends list services by. It is a process's systemd service, or else its name.
pub const SERVICE: &str = "service_name";
const UNIT: &str = "systemd_unit";
const CONTAINER: &str = "container";
const POD: &str = "pod";

/// What a key of [`Header::metadata`] starts with if it is a label.
pub(crate) const METADATA_PREFIX: &str = "label.";

/// How many labels a user may give. Pyroscope takes 30, and ringtap and the server add their own.
pub const MAX_LABELS: usize = 16;
/// Pyroscope's limits, in bytes.
const MAX_KEY: usize = 1024;
const MAX_VALUE: usize = 2048;

/// The pid of `kthreadd`, the parent of all other kernel threads.
const KTHREADD: u32 = 2;

impl Label {
    /// A label with a string value.
    pub fn text(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::Text { key: key.into(), value: value.into() }
    }

    /// Its name.
    pub fn key(&self) -> &str {
        let (Self::Text { key, .. } | Self::Number { key, .. }) = self;
        key
    }

    /// Its value as text, without a unit.
    pub fn value(&self) -> String {
        match self {
            Self::Text { value, .. } => value.clone(),
            Self::Number { value, .. } => value.to_string(),
        }
    }
}

impl Header {
    /// The labels that all samples of the recording have, in the order of their keys.
    pub fn labels(&self) -> Vec<Label> {
        let labels = self
            .metadata
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(METADATA_PREFIX)?, value.as_str())));
        let by_key: BTreeMap<_, _> = labels.collect();
        by_key.into_iter().map(|(key, value)| Label::text(key, value)).collect()
    }

    /// Gives all samples of the recording a label, in place of any with that key.
    pub fn set_label(&mut self, key: &str, value: &str) {
        self.set_value(&format!("{METADATA_PREFIX}{key}"), value.to_owned());
    }

    /// Removes the labels that `other` lacks or has with another value, as a merge of the two must.
    /// Of two hosts, `[several]` remains: a recording without any label would name no services.
    pub fn keep_common_labels(&mut self, other: &Self) {
        let host = format!("{METADATA_PREFIX}{HOST}");
        let has_two_hosts = self.value(&host).zip(other.value(&host)).is_some_and(|(a, b)| a != b);
        self.metadata.retain(|(key, value)| {
            !key.starts_with(METADATA_PREFIX) || other.value(key) == Some(value)
        });
        if has_two_hosts {
            self.set_label(HOST, "[several]");
        }
    }
}

/// Samples with the same id have the same thread and the same [labels](Sample::all_labels).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelsId {
    thread: u64,
    own: u64,
    preempted: Option<bool>,
}

impl Sample {
    /// A key for caching what follows from its labels.
    pub fn labels_id(&self) -> LabelsId {
        let own = self.labels.as_ref().map_or(0, Shared::id);
        LabelsId { thread: self.thread.id(), own, preempted: self.off_cpu.map(|it| it.preempted) }
    }

    /// Its [own labels](Self::labels), and those of its thread and its process.
    pub fn all_labels(&self) -> Vec<Label> {
        pprof::labels::of_sample(self, false)
    }

    /// The value of the first of [`Self::all_labels`] with that key.
    pub fn label(&self, key: &str) -> Option<String> {
        self.all_labels().iter().find(|it| it.key() == key).map(Label::value)
    }
}

/// Whether ringtap gives samples this label by itself.
pub fn is_automatic(label: &Label) -> bool {
    [HOST, SERVICE, UNIT, CONTAINER, POD].contains(&label.key()) || pprof::describes_thread(label)
}

/// Says why a user may not give this label, if a backend would refuse it or it would hide another.
pub fn check(key: &str, value: &str) -> Result<(), &'static str> {
    let is_name = key.starts_with(|it: char| it.is_ascii_alphabetic())
        && key.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
    if !is_name || key.len() > MAX_KEY {
        Err("a key has up to 1024 letters, digits, dots and underscores, and starts with a letter")
    } else if value.is_empty() || value.len() > MAX_VALUE || value.contains(char::is_control) {
        Err("a value has 1 to 2048 bytes, and no control characters")
    } else if pprof::describes_thread(&Label::text(key, value)) {
        Err("ringtap sets that label for each thread; choose another key")
    } else {
        Ok(())
    }
}

/// Adds the labels of the sample's process to a recording's own, but for the keys that are there already.
pub(crate) fn with_process(recording: &[Label], sample: &Sample) -> Vec<Label> {
    let process = &sample.thread.process;
    let cgroup::Parts { unit, container, pod } = cgroup::Parts::of(&process.cgroup);
    // A container's unit is that of its runtime. Another profiler's samples, without any labels of
    // a recording, get no service.
    let service = match unit.and_then(|it| it.strip_suffix(".service")) {
        _ if recording.is_empty() => None,
        Some(service) if container.is_none() => Some(service),
        _ if is_of_kernel_thread(sample) => Some("kernel"),
        _ if process.name.is_empty() => Some("unknown"),
        _ => Some(process.name.as_str()),
    };
    let found = [(SERVICE, service), (UNIT, unit), (CONTAINER, container), (POD, pod.as_deref())];
    let new = found.into_iter().filter(|(key, _)| recording.iter().all(|it| it.key() != *key));
    let new = new.filter_map(|(key, value)| {
        value.map(|it| Label::text(key, &it[..it.floor_char_boundary(MAX_VALUE)]))
    });
    recording.iter().cloned().chain(new).collect()
}

/// In a pid namespace, an ordinary process may have the pid of `kthreadd`. It has user frames, though.
pub(crate) fn is_of_kernel_thread(Sample { thread, stack, .. }: &Sample) -> bool {
    [thread.process.pid, thread.process.parent].contains(&KTHREADD)
        && stack.kernel_frames == stack.frames.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Process, Stack, Thread};

    fn service(recording: &[Label], name: &str, parent: u32, cgroup: &str) -> Option<String> {
        let process =
            Process { pid: 70, parent, name: name.into(), uid: Some(0), cgroup: cgroup.into() };
        let thread = Thread { tid: 70, name: name.into(), process: Shared::new(process) };
        let stack = Stack { kernel_frames: name.starts_with('k').into(), ..Stack::not_sampled() };
        let sample = Sample::new(0, 0, 0, 1, Shared::new(thread), Shared::new(stack));
        with_process(recording, &sample).iter().find(|it| it.key() == SERVICE).map(Label::value)
    }

    #[test]
    fn a_service_is_named_by_the_user_by_systemd_or_by_its_process() {
        let host = [Label::text(HOST, "a")];
        let in_container = format!("/system.slice/containerd.service/{}", "0".repeat(64));
        for (name, parent, cgroup, expected) in [
            ("postgres", 1, "/system.slice/postgresql@15-main.service", "postgresql@15-main"),
            ("nginx", 1, &in_container, "nginx"),
            ("make", 1, "/user.slice/user-0.slice/session-3.scope", "make"),
            ("kworker/0:1", 2, "", "kernel"),
            ("sh", 2, "", "sh"),
            ("", 1, "", "unknown"),
        ] {
            assert_eq!(service(&host, name, parent, cgroup).unwrap(), expected);
        }
        let named = [Label::text(SERVICE, "shop")];
        assert_eq!(service(&named, "java", 1, "/system.slice/a.service").unwrap(), "shop");
        assert_eq!(service(&[], "java", 1, "/system.slice/a.service"), None);
    }

    #[test]
    fn a_merge_keeps_only_the_labels_that_both_have() {
        let [mut a, mut b] = [Header::default(), Header::default()];
        a.metadata.push(("product".into(), "x".into()));
        [("env", "prod"), (HOST, "a"), ("rack", "1")].iter().for_each(|it| a.set_label(it.0, it.1));
        [("env", "prod"), (HOST, "b")].iter().for_each(|it| b.set_label(it.0, it.1));
        a.keep_common_labels(&b);
        assert_eq!(a.labels(), [Label::text("env", "prod"), Label::text(HOST, "[several]")]);
        assert_eq!(a.value("product"), Some("x"));
    }

    #[test]
    fn labels_that_a_backend_would_refuse_are_refused() {
        for (key, value) in [("env", "prod"), ("k8s.zone_1", "é \"x\""), (SERVICE, "shop")] {
            assert_eq!(check(key, value), Ok(()));
        }
        let long = "x".repeat(2049);
        for key in ["", "1a", "a-b", "__name__", "é", "pid", "thread_name", &long] {
            assert!(check(key, "x").is_err(), "{key}");
        }
        assert!(["", "a\nb", &long].iter().all(|value| check("key", value).is_err()));
    }
}

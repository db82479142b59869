//! Finding out what this machine allows, by trying each feature.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use ringtap_proto::EventType;

use crate::attributes::{self, Attributes};
use crate::bpf::{self, DeepCopy};
use crate::error::open_remedy;
use crate::events::{self, tracepoints};
use crate::sys::{PerfEvent, Subject};
use crate::warning::kernel_names_remedy;
use crate::{cgroup, cpus, kernel, machine, sizing};

/// The result of one check of the machine.
#[derive(Debug)]
pub struct Finding {
    /// What was checked, such as `tracepoints`.
    pub topic: &'static str,
    /// The result, such as `yes` or `100000 Hz`.
    pub state: String,
    /// What would allow more, if anything is lacking.
    pub remedy: Option<String>,
}

fn yes_or_no(topic: &'static str, remedy: Option<String>) -> Finding {
    Finding { topic, state: if remedy.is_none() { "yes" } else { "no" }.to_owned(), remedy }
}

/// Checks what can be recorded here. The first finding is whether anything can be at all. The events
/// that it opens are never enabled.
pub fn diagnose() -> Vec<Finding> {
    let cpus = cpus::online().unwrap_or_default();
    // Returns the remedy if the kernel refuses the event.
    let try_clock = |kernel: bool, subject: Subject<'_>| {
        let event = EventType { kernel, ..events::cpu_clock() };
        let attributes = Attributes { read_format: 0, ..attributes::sampler(&event, 0) };
        let errno =
            PerfEvent::open(&attributes, subject, cpus.first().copied().unwrap_or(0)).err()?;
        Some(open_remedy(errno, !matches!(subject, Subject::Task(_))))
    };
    let unless = |works: bool, remedy: &str| (!works).then(|| remedy.to_owned());
    let cpu_wide = try_clock(false, Subject::Everything);
    let has_cgroups = cgroup::of_process(std::process::id()).is_ok();
    vec![
        yes_or_no("record your own programs", try_clock(false, Subject::Task(0))),
        yes_or_no(
            "kernel frames, and stacks for --trace-offcpu",
            try_clock(true, Subject::Task(0)),
        ),
        kernel_names(),
        yes_or_no("the whole machine (-a)", cpu_wide.clone()),
        yes_or_no(
            "control groups (--cgroup)",
            cpu_wide.or(unless(has_cgroups, "`sudo mount -t cgroup2 none /sys/fs/cgroup`")),
        ),
        yes_or_no(
            "hardware events (cpu-cycles)",
            unless(
                events::can_sample("cpu-cycles"),
                "use cpu-clock, or have the hypervisor pass the counters through",
            ),
        ),
        yes_or_no(
            "tracepoints",
            unless(
                tracepoints::directory().is_some(),
                "run as root, after `sudo mount -t tracefs none /sys/kernel/tracing`",
            ),
        ),
        yes_or_no("exact copies of deep stacks", deep_copy_remedy()),
        highest_rate(),
        locked_memory(cpus.len() as u64),
    ]
}

fn kernel_names() -> Finding {
    let mut warnings = Vec::new();
    let remedy = kernel::find(&mut warnings).is_none().then(|| kernel_names_remedy().to_owned());
    let mut finding = yes_or_no("names of kernel functions", remedy);
    finding.state.extend(warnings.iter().map(|warning| format!("; {warning}")));
    finding
}

fn deep_copy_remedy() -> Option<String> {
    const SMALL_RING: usize = 256 << 10;
    if let Some(cause) = bpf::deadlock_risk() {
        return Some(format!("{cause}; 6.1.36, 6.3.10, and 6.4 or later are safe"));
    }
    let is_root = nix::unistd::geteuid().is_root();
    let remedy = if is_root { "allow BPF" } else { "run as root" };
    let loaded = DeepCopy::load(SMALL_RING, sizing::DEFAULT_STACK_COPY);
    loaded.is_err().then(|| format!("{remedy}, on Linux 5.15 or later with BTF"))
}

fn highest_rate() -> Finding {
    let rate = machine::sysctl("perf_event_max_sample_rate").unwrap_or(0);
    let who = if machine::is_android() { "" } else { " as root" };
    let remedy = format!(
        "{}, or --tune{who}",
        machine::sysctl_command("perf_event_max_sample_rate", 100_000)
    );
    Finding {
        topic: "highest rate",
        state: format!("{rate} Hz"),
        remedy: (rate < 20_000).then_some(remedy),
    }
}

fn locked_memory(cpus: u64) -> Finding {
    /// The default rings, with their control pages.
    const WANTED_KB: u64 = 4096 + 256 + 128;
    let topic = "locked memory for each CPU's rings";
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |it| it.0);
    let is_exempt =
        nix::unistd::geteuid().is_root() || machine::sysctl("perf_event_paranoid") == Some(-1);
    if is_exempt || limit == RLIM_INFINITY {
        return Finding { topic, state: "unlimited".to_owned(), remedy: None };
    }
    let kilobytes =
        machine::sysctl("perf_event_mlock_kb").unwrap_or(0) as u64 + limit / 1024 / cpus.max(1);
    let remedy =
        (kilobytes < WANTED_KB).then(|| machine::sysctl_command("perf_event_mlock_kb", WANTED_KB));
    Finding { topic, state: format!("{kilobytes} KB"), remedy }
}

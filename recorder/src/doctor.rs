//! Finding out what this machine allows, by trying each feature.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use ringtap_proto::EventType;

use crate::attributes::{self, Attributes};
use crate::bpf::{DeepCopy, Obstacle};
use crate::events::{self, tracepoints};
use crate::privilege::{Capability, Privilege};
use crate::sys::{PerfEvent, Subject};
use crate::wakers::WakingTracepoint;
use crate::{cgroup, cpus, kernel, machine, remedy, sizing};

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
        Some(remedy::open(errno, None, !matches!(subject, Subject::Task(_))))
    };
    let [own, own_kernel] = [false, true].map(|kernel| try_clock(kernel, Subject::Task(0)));
    let cpu_wide = try_clock(false, Subject::Everything);
    let has_cgroups = cgroup::of_process(std::process::id()).is_ok();
    vec![
        yes_or_no("record your own programs", own.clone()),
        yes_or_no("kernel frames, and stacks for --trace-offcpu", own_kernel.clone()),
        kernel_names(),
        yes_or_no("the whole machine (-a)", cpu_wide.clone()),
        yes_or_no(
            "control groups (--cgroup)",
            cpu_wide.or((!has_cgroups).then(|| remedy::mount("cgroup2", "/sys/fs/cgroup"))),
        ),
        yes_or_no("hardware events (cpu-cycles)", own.or_else(hardware_remedy)),
        yes_or_no(
            "tracepoints",
            tracepoints::directory().is_none().then(remedy::tracefs).or(own_kernel),
        ),
        yes_or_no("wakers, for report --waits", WakingTracepoint::find().err()),
        yes_or_no("exact copies of deep stacks", deep_copy_remedy()),
        highest_rate(),
        locked_memory(cpus.len() as u64),
    ]
}

fn hardware_remedy() -> Option<String> {
    if events::can_sample("cpu-cycles") {
        return None;
    }
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    Some(if cpus.split_whitespace().any(|flag| flag == "hypervisor") {
        "this is a virtual machine: use cpu-clock, or have the hypervisor pass the counters through"
    } else {
        "the kernel offers no counter that can be sampled: use cpu-clock"
    }.to_owned())
}

fn kernel_names() -> Finding {
    let mut warnings = Vec::new();
    let remedy = kernel::find(&mut warnings).is_none().then(remedy::kernel_names);
    let mut finding = yes_or_no("names of kernel functions", remedy);
    finding.state.extend(warnings.iter().map(|warning| format!("; {warning}")));
    finding
}

fn deep_copy_remedy() -> Option<String> {
    const SMALL_RING: usize = 256 << 10;
    let obstacle = DeepCopy::load(SMALL_RING, sizing::DEFAULT_STACK_COPY).err()?;
    let cause =
        if let Obstacle::Unsafe(cause) = &obstacle { format!("{cause}; ") } else { String::new() };
    Some(format!("{cause}they need {}", obstacle.need()))
}

fn highest_rate() -> Finding {
    let (topic, privilege) = ("highest rate", Privilege::own());
    let Some(rate) = machine::sysctl("perf_event_max_sample_rate") else {
        return Finding { topic, state: "unknown".to_owned(), remedy: None };
    };
    let or_tune = match privilege.is_root {
        _ if machine::is_android() || privilege.can_change_settings() => ", or --tune",
        false => ", or --tune as root",
        true => "",
    };
    let sysctl = machine::sysctl_command("perf_event_max_sample_rate", sizing::MAX_TIMER_RATE);
    Finding {
        topic,
        state: format!("{rate} Hz"),
        remedy: (rate < 20_000).then(|| sysctl + or_tune),
    }
}

fn locked_memory(cpus: u64) -> Finding {
    let topic = "locked memory for each CPU's rings";
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |it| it.0);
    let is_exempt = Privilege::own().has(Capability::IpcLock)
        || machine::sysctl("perf_event_paranoid") == Some(-1);
    if is_exempt || limit == RLIM_INFINITY {
        return Finding { topic, state: "unlimited".to_owned(), remedy: None };
    }
    let kilobytes =
        machine::sysctl("perf_event_mlock_kb").unwrap_or(0) as u64 + limit / 1024 / cpus.max(1);
    let is_short = kilobytes <= sizing::DEFAULT_RINGS_KB as u64;
    let remedy = is_short.then(|| remedy::locked_memory(sizing::DEFAULT_RINGS_KB));
    Finding { topic, state: format!("{kilobytes} KB"), remedy }
}

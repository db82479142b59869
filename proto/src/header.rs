//! What is known of a recording before its first event.

use crate::record::{software, source};

/// Describes a whole recording.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// What was sampled. [`Sample::event`](crate::Sample::event) indexes this.
    pub events: Vec<EventType>,
    /// The recorded machine's architecture.
    pub arch: Arch,
    /// Its name.
    pub hostname: String,
    /// Its kernel, as `uname -r` prints it.
    pub kernel_release: String,
    /// One more than its highest CPU number.
    pub cpus: u32,
    /// The recorder's own command line.
    pub command_line: Vec<String>,
    /// The user's own keys and values.
    pub metadata: Vec<(String, String)>,
    /// The clock that files should use, where they have a choice.
    pub clock: Clock,
    /// When the recording began.
    pub start: Clocks,
    /// Whether another program made it.
    pub is_imported: bool,
    /// Whether its file holds only sums, so that the times of its samples mean nothing.
    pub is_untimed: bool,
}

impl Header {
    /// The key in [`Self::metadata`] of the app that was recorded.
    pub const PACKAGE_KEY: &str = "app_package_name";
    /// simpleperf's keys for what Android Studio's format says of an app and its phone.
    pub(crate) const APP_KEYS: [&str; 4] =
        [Self::PACKAGE_KEY, "app_type", "android_sdk_version", "android_build_type"];

    /// The index of `event`, which is added if there is none like it.
    pub fn add_event(&mut self, event: &EventType) -> usize {
        self.events.iter().position(|known| known.adds_to(event)).unwrap_or_else(|| {
            self.events.push(event.clone());
            self.events.len() - 1
        })
    }

    /// The value of one of the keys in [`Self::metadata`].
    pub fn value(&self, key: &str) -> Option<&str> {
        Some(&self.metadata.iter().rfind(|entry| entry.0 == key)?.1)
    }

    /// Replaces any value that `key` has in [`Self::metadata`].
    pub(crate) fn set_value(&mut self, key: &str, value: String) {
        self.metadata.retain(|entry| entry.0 != key);
        self.metadata.push((key.to_owned(), value));
    }

    /// Whether the recording has [`EventType::off_cpu`].
    pub(crate) fn traces_off_cpu(&self) -> bool {
        self.events.iter().any(EventType::is_off_cpu)
    }
}

/// An architecture whose stacks can be unwound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    #[default]
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    /// The inverse of [`Self::name`]. A 32-bit machine counts as its 64-bit kin.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "x86" | "i686" => Some(Self::X86_64),
            _ if name == "aarch64" || name.starts_with("arm") => Some(Self::Arm64),
            _ => None,
        }
    }

    /// The name that `uname -m` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// A clock, by its `clockid_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// The time of day.
    Realtime = 0,
    /// The one that events are timed on.
    #[default]
    Monotonic = 1,
    /// The same, without NTP's corrections.
    MonotonicRaw = 4,
    /// The monotonic clock plus the time spent suspended.
    Boottime = 7,
}

impl Clock {
    /// Every clock.
    pub const ALL: [Self; 4] =
        [Self::Monotonic, Self::Boottime, Self::MonotonicRaw, Self::Realtime];

    /// Its name in perf and simpleperf.
    pub fn name(self) -> &'static str {
        match self {
            Self::Realtime => "realtime",
            Self::Monotonic => "monotonic",
            Self::MonotonicRaw => "monotonic_raw",
            Self::Boottime => "boottime",
        }
    }
}

/// One moment on every [`Clock`], in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Clocks {
    pub monotonic: u64,
    pub boottime: u64,
    pub monotonic_raw: u64,
    pub realtime: u64,
}

impl Clocks {
    /// Takes each clock's value from `read`, in the order of [`Clock::ALL`].
    pub fn from_fn(read: impl FnMut(Clock) -> u64) -> Self {
        let [monotonic, boottime, monotonic_raw, realtime] = Clock::ALL.map(read);
        Self { monotonic, boottime, monotonic_raw, realtime }
    }

    /// The value of one clock.
    pub fn get(&self, clock: Clock) -> u64 {
        match clock {
            Clock::Realtime => self.realtime,
            Clock::Monotonic => self.monotonic,
            Clock::MonotonicRaw => self.monotonic_raw,
            Clock::Boottime => self.boottime,
        }
    }

    /// What to add (wrapping) to an event's time to get the time on `clock`.
    pub fn offset(&self, clock: Clock) -> u64 {
        self.get(clock).wrapping_sub(self.monotonic)
    }

    /// What the clocks show at the monotonic `time`, if they stay in step.
    pub fn at(&self, time: u64) -> Self {
        Self::from_fn(|clock| time.wrapping_add(self.offset(clock)))
    }
}

/// Something that triggers samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventType {
    /// Its name as shown, such as `cpu-clock:u`.
    pub name: String,
    /// `perf_event_attr.type`: one of [`source`], or a PMU's number.
    pub source: u32,
    /// `perf_event_attr.config`.
    pub config: u64,
    /// How often it is sampled.
    pub rate: Rate,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in the kernel.
    pub kernel: bool,
    /// What its periods count, if that is neither nanoseconds nor the event itself: `bytes`, say.
    pub unit: Option<String>,
}

impl EventType {
    /// The name of [`Self::off_cpu`].
    pub(crate) const OFF_CPU: &str = "sched:sched_switch";

    /// The event of a file that gives only a name, and the unit of its periods. The units
    /// `nanoseconds`, `cycles` and `count` are understood.
    pub fn imported(name: &str, unit: &str) -> Self {
        let (source, config, unit) = match unit {
            "nanoseconds" => (source::SOFTWARE, software::CPU_CLOCK, None),
            "cycles" => (source::HARDWARE, 0, None),
            _ => (source::RAW, 0, (unit != "count").then(|| unit.to_owned())),
        };
        Self {
            name: name.to_owned(),
            source,
            config,
            rate: Rate::Period(1),
            user: true,
            kernel: true,
            unit,
        }
    }

    /// The event whose samples are the intervals that threads spend off their CPUs.
    ///
    /// simpleperf and samply look for a tracepoint's name, but it is the software event, which
    /// needs no tracefs.
    pub fn off_cpu() -> Self {
        Self {
            name: Self::OFF_CPU.to_owned(),
            source: source::SOFTWARE,
            config: software::CONTEXT_SWITCHES,
            rate: Rate::Period(1),
            user: true,
            kernel: true,
            unit: None,
        }
    }

    /// The name of an event that a file leaves unnamed.
    pub(crate) fn usual_name(source: u32, config: u64) -> String {
        let names: &[&str] = match source {
            source::HARDWARE => &[
                "cpu-cycles",
                "instructions",
                "cache-references",
                "cache-misses",
                "branch-instructions",
                "branch-misses",
                "bus-cycles",
                "stalled-cycles-frontend",
                "stalled-cycles-backend",
            ],
            source::SOFTWARE => &[
                "cpu-clock",
                "task-clock",
                "page-faults",
                "context-switches",
                "cpu-migrations",
                "minor-faults",
                "major-faults",
                "alignment-faults",
                "emulation-faults",
            ],
            _ => &[],
        };
        let name = usize::try_from(config).ok().and_then(|it| names.get(it));
        name.map_or_else(|| format!("event-{source}-{config:x}"), |&name| name.to_owned())
    }

    /// The period of a sample that has none of its own.
    #[inline]
    pub(crate) fn usual_period(&self) -> u64 {
        match self.rate {
            Rate::Period(period) => period,
            Rate::Frequency(hertz @ 1..) if self.is_clock() => 1_000_000_000 / hertz,
            Rate::Frequency(_) => 1,
        }
    }

    /// What its periods count, as [`Self::imported`] takes it.
    pub fn period_unit(&self) -> &str {
        match &self.unit {
            Some(unit) => unit,
            None if self.is_clock() || self.is_off_cpu() => "nanoseconds",
            None if (self.source, self.config) == (source::HARDWARE, 0) => "cycles",
            None => "count",
        }
    }

    /// Whether the periods of both measure the same. pprof's name for `cpu-clock` is `cpu`.
    fn adds_to(&self, other: &Self) -> bool {
        let alike = |a: &str, b: &str, pair: [&str; 2]| a == b || [a, b] == pair || [b, a] == pair;
        alike(&self.name, &other.name, ["cpu", "cpu-clock"])
            && alike(self.period_unit(), other.period_unit(), ["cycles", "count"])
    }

    /// Whether this is [`Self::off_cpu`].
    pub fn is_off_cpu(&self) -> bool {
        self.source == source::SOFTWARE && self.name == Self::OFF_CPU
    }

    /// Whether the event counts nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.source == source::SOFTWARE
            && matches!(self.config, software::CPU_CLOCK | software::TASK_CLOCK)
    }
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About this many times in each second that a thread runs.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}

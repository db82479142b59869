//! The header of a profile: its machine, its clocks and its sampled events.

use crate::record::{software, source};

/// The facts about a whole recording that are known before its first event.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The sampled events. [`Sample::event`](crate::Sample::event) is an index into this list.
    pub events: Vec<EventType>,
    /// The recorded machine's architecture.
    pub arch: Arch,
    /// The recorded machine's host name.
    pub hostname: String,
    /// Its kernel release, as `uname -r` prints it.
    pub kernel_release: String,
    /// One more than its highest CPU number.
    pub cpus: u32,
    /// The recorder's own command line.
    pub command_line: Vec<String>,
    /// Extra keys and values, from the user, from the phone or from an imported file.
    pub metadata: Vec<(String, String)>,
    /// The clock to write timestamps in, for formats that allow a choice.
    pub clock: Clock,
    /// The readings of all clocks at the start of the recording.
    pub start: Clocks,
    /// Whether the profile comes from another profiler, so that its names may still need demangling
    /// and its ART frames hiding.
    pub is_imported: bool,
    /// Whether the samples' times are meaningless, because the file holds only sums or has no
    /// times.
    pub is_untimed: bool,
}

impl Header {
    /// The [`Self::metadata`] key for the package name of the recorded app.
    pub const PACKAGE_KEY: &str = "app_package_name";
    /// The metadata keys, as simpleperf names them, of the facts that Android Studio's format holds
    /// about an app and its phone.
    pub(crate) const APP_KEYS: [&str; 4] =
        [Self::PACKAGE_KEY, "app_type", "android_sdk_version", "android_build_type"];

    /// The start of the metadata keys for [`Self::command_line_of`].
    pub(crate) const COMMAND_LINE_PREFIX: &str = "ringtap_cmdline:";

    pub(crate) fn command_line_key(pid: u32, name: &str) -> String {
        format!("{}{pid}:{name}", Self::COMMAND_LINE_PREFIX)
    }

    /// Makes [`Self::command_line_of`] give `text`.
    pub fn set_command_line(&mut self, pid: u32, name: &str, text: String) {
        self.set_value(&Self::command_line_key(pid, name), text);
    }

    /// The command line of a process, if the recording has another of that name.
    pub fn command_line_of(&self, pid: u32, name: &str) -> Option<&str> {
        self.value(&Self::command_line_key(pid, name))
    }

    /// Returns the index of `event` in [`Self::events`]. It is appended unless an event with the
    /// same name and unit is already there.
    pub fn add_event(&mut self, event: &EventType) -> usize {
        self.events.iter().position(|known| known.adds_to(event)).unwrap_or_else(|| {
            self.events.push(event.clone());
            self.events.len() - 1
        })
    }

    /// The value of `key` in [`Self::metadata`]. If the key is repeated, the last value counts.
    pub fn value(&self, key: &str) -> Option<&str> {
        Some(&self.metadata.iter().rfind(|entry| entry.0 == key)?.1)
    }

    /// Sets `key` in [`Self::metadata`], replacing any earlier value.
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
    /// Parses a name that `uname -m` prints. A 32-bit architecture gives its 64-bit counterpart.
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

/// A kernel clock. Each discriminant is its `clockid_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// `CLOCK_REALTIME`: the time since the Unix epoch.
    Realtime = 0,
    /// `CLOCK_MONOTONIC`, which the times of all [`Event`](crate::Event)s use.
    #[default]
    Monotonic = 1,
    /// `CLOCK_MONOTONIC_RAW`: the monotonic clock without NTP's corrections.
    MonotonicRaw = 4,
    /// `CLOCK_BOOTTIME`: the monotonic clock plus the time spent suspended.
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

/// Simultaneous readings of every [`Clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clocks {
    /// The reading of [`Clock::Monotonic`], in nanoseconds.
    pub monotonic: u64,
    /// The reading of [`Clock::Boottime`], in nanoseconds.
    pub boottime: u64,
    /// The reading of [`Clock::MonotonicRaw`], in nanoseconds.
    pub monotonic_raw: u64,
    /// The reading of [`Clock::Realtime`], in nanoseconds.
    pub realtime: u64,
}

impl Clocks {
    /// Takes each clock's value from `read`, in the order of [`Clock::ALL`].
    pub fn from_fn(read: impl FnMut(Clock) -> u64) -> Self {
        let [monotonic, boottime, monotonic_raw, realtime] = Clock::ALL.map(read);
        Self { monotonic, boottime, monotonic_raw, realtime }
    }

    /// The reading of one clock, in nanoseconds.
    pub fn get(&self, clock: Clock) -> u64 {
        match clock {
            Clock::Realtime => self.realtime,
            Clock::Monotonic => self.monotonic,
            Clock::MonotonicRaw => self.monotonic_raw,
            Clock::Boottime => self.boottime,
        }
    }

    /// The nanoseconds to add, with wrapping, to a monotonic time to get the time on `clock`.
    pub fn offset(&self, clock: Clock) -> u64 {
        self.get(clock).wrapping_sub(self.monotonic)
    }

    /// The readings at the monotonic `time`, assuming that the offsets between the clocks stay the
    /// same.
    pub fn at(&self, time: u64) -> Self {
        Self::from_fn(|clock| time.wrapping_add(self.offset(clock)))
    }
}

/// A perf event that is sampled, such as `cpu-clock` or `cycles`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventType {
    /// The name to display, such as `cpu-clock:u`.
    pub name: String,
    /// `perf_event_attr.type`: one of [`source`], or a PMU's number.
    pub source: u32,
    /// `perf_event_attr.config`: which event of that source it is.
    pub config: u64,
    /// How often it is sampled.
    pub rate: Rate,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in the kernel.
    pub kernel: bool,
    /// The unit of its periods, such as `bytes`, if they are neither nanoseconds nor occurrences.
    pub unit: Option<String>,
}

impl EventType {
    /// The name of [`Self::off_cpu`].
    pub(crate) const OFF_CPU: &str = "sched:sched_switch";

    /// perf's name for [`Self::is_off_cpu_total`].
    pub(crate) const OFF_CPU_TOTAL: &str = "offcpu-time";

    /// Makes the event for a file that gives only a name and the unit of its periods.
    ///
    /// The unit `nanoseconds` makes a CPU clock, and `cycles` the hardware cycle counter. `count`
    /// and any other unit make a raw event.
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
    /// It is the software event `context-switches`, which needs no tracefs. It has the name of the
    /// tracepoint `sched:sched_switch`, because simpleperf and samply look for that name.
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

    /// The name that perf gives to an event, for files that leave it unnamed.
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

    /// The period to assume for a sample that does not carry one.
    #[inline]
    pub(crate) fn usual_period(&self) -> u64 {
        match self.rate {
            Rate::Period(period) => period,
            Rate::Frequency(hertz @ 1..) if self.is_clock() => 1_000_000_000 / hertz,
            Rate::Frequency(_) => 1,
        }
    }

    /// The unit of its periods: `nanoseconds`, `cycles`, `count`, or the one in [`Self::unit`].
    pub fn period_unit(&self) -> &str {
        match &self.unit {
            Some(unit) => unit,
            None if self.is_clock() || self.is_off_cpu() || self.is_off_cpu_total() => {
                "nanoseconds"
            }
            None if (self.source, self.config) == (source::HARDWARE, 0) => "cycles",
            None => "count",
        }
    }

    /// Whether the two events measure the same thing, so that their periods can be added. pprof's
    /// name for `cpu-clock` is `cpu`.
    pub(crate) fn adds_to(&self, other: &Self) -> bool {
        let alike = |a: &str, b: &str, pair: [&str; 2]| a == b || [a, b] == pair || [b, a] == pair;
        alike(&self.name, &other.name, ["cpu", "cpu-clock"])
            && alike(self.period_unit(), other.period_unit(), ["cycles", "count"])
    }

    /// Whether this is [`Self::off_cpu`].
    pub fn is_off_cpu(&self) -> bool {
        self.source == source::SOFTWARE && self.name == Self::OFF_CPU
    }

    /// Whether its samples are totals of the time off the CPU, as `perf record --off-cpu` writes
    /// them, and not intervals.
    pub fn is_off_cpu_total(&self) -> bool {
        self.name.split(':').next() == Some(Self::OFF_CPU_TOTAL)
    }

    /// Whether the event is `cpu-clock` or `task-clock`, which count nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.source == source::SOFTWARE
            && matches!(self.config, software::CPU_CLOCK | software::TASK_CLOCK)
    }
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About this many samples for each second that a thread runs.
    Frequency(u64),
    /// One sample for every this many occurrences, or nanoseconds for a clock.
    Period(u64),
}

//! Why stacks are cut or samples absent, and what would help. Each cause is one that was found, and
//! no remedy names an option that was given, or one that cannot help on this machine.

use std::fs::File;
use std::io::ErrorKind;
use std::time::Duration;

use ringtap_profile::text::counted;
use ringtap_proto::record::{CallGraph, MAX_STACK_COPY};
use ringtap_proto::{Cut, EventType, Rate, Stats};
use ringtap_recorder::{LargerRings, Recorded};

use super::cut_sites::{Code, Site};
use crate::record_args::RecordArgs;

const TRY_LARGEST_COPY: &str = "try --call-graph dwarf,65528";

/// The facts about a recording that decide which remedies can still help.
#[derive(Clone)]
pub struct RecordingSetup {
    /// The events as the kernel granted them, without the one for time off the CPU.
    events: Vec<EventType>,
    uses_frame_pointers: bool,
    /// The size of the kernel's copy of each stack, in bytes.
    stack_copy: u32,
    exact_copy: ExactCopy,
    pub larger_rings: LargerRings,
    is_root: bool,
    is_android: bool,
}

#[derive(Clone)]
enum ExactCopy {
    On { skipped: u64 },
    TurnedOff,
    Needs(String),
}

impl RecordingSetup {
    pub fn new<S>(arguments: &RecordArgs, events: &[EventType], outcome: &Recorded<S>) -> Self {
        let exact_copy = match (&outcome.deep_copy_needs, outcome.deep_copy) {
            (Some(need), _) => ExactCopy::Needs(need.clone()),
            (None, Some(_)) => ExactCopy::On { skipped: outcome.skipped_copies },
            (None, None) => ExactCopy::TurnedOff,
        };
        Self {
            events: events.iter().filter(|it| !it.is_off_cpu()).cloned().collect(),
            uses_frame_pointers: arguments.call_graph == Some(CallGraph::FramePointers),
            stack_copy: outcome.stack_copy,
            larger_rings: outcome.larger_rings,
            exact_copy,
            is_root: nix::unistd::geteuid().is_root(),
            is_android: ringtap_recorder::is_android(),
        }
    }

    /// What makes samples come less often.
    pub fn slower(&self) -> &'static str {
        if self.has_period() { "raise -c" } else { "lower -f" }
    }

    /// What makes samples come more often.
    pub fn faster(&self) -> &'static str {
        if self.has_period() { "lower -c" } else { "raise -f" }
    }

    fn has_period(&self) -> bool {
        self.events.iter().any(|it| matches!(it.rate, Rate::Period(_)))
    }

    /// Why `count` deep stacks were not copied exactly, if the user can do anything about it.
    pub fn why_not_exact(&self, count: u64) -> Option<String> {
        match &self.exact_copy {
            ExactCopy::On { skipped } if *skipped >= count.div_ceil(2) => Some(format!(
                "{} skipped for lack of time or room; {}",
                counted(*skipped, "exact copy was", "exact copies were"),
                self.slower()
            )),
            ExactCopy::On { .. } => None,
            ExactCopy::TurnedOff => Some("exact copies were turned off".to_owned()),
            ExactCopy::Needs(need) => Some(format!("exact copies need {need}")),
        }
    }

    /// The cause and the remedies for `count` stacks that were cut for `reason`, most often at `site`.
    pub fn explain(&self, reason: Cut, count: u64, site: &Site) -> String {
        let place = match &site.code {
            Code::File(path) => format!(", most often in {path}"),
            Code::Jvm | Code::KnownJvm => ", most often in code that a JVM generated".to_owned(),
            Code::Generated => ", most often in generated code".to_owned(),
            Code::Unknown => String::new(),
        };
        // Android's runtime and its 32-bit code keep no frame pointers.
        let try_frame_pointers = (!self.uses_frame_pointers && !self.is_android)
            .then(|| "if that code keeps frame pointers, --call-graph fp follows those".to_owned());
        let (cause, remedy) = match reason {
            Cut::StackCopyExhausted | Cut::StackUnreadable | Cut::UnsupportedRule
                if site.was_blocked =>
            {
                (
                    format!(
                        "their threads were blocked already, so only two registers and 64 KB of stack could be read{place}"
                    ),
                    Some("start recording before they block".to_owned()),
                )
            }
            Cut::StackCopyExhausted => self.too_deep_for_copy(count),
            Cut::NoFramePointer if self.uses_frame_pointers && site.is_at_chain_limit => (
                "they are deeper than kernel.perf_event_max_stack".to_owned(),
                Some("--call-graph dwarf goes deeper".to_owned()),
            ),
            Cut::NoFramePointer | Cut::UnsupportedRule | Cut::NoProgress if site.code == Code::KnownJvm => (
                "they end in code that a JVM generated, which was between two frames, or was gone before it could be read".to_owned(),
                None,
            ),
            Cut::StackUnreadable if site.code == Code::KnownJvm && !site.is_in_kernel => (
                "they go on in memory that was not copied, as a virtual thread's outer frames are on the heap".to_owned(),
                None,
            ),
            Cut::NoFramePointer => {
                let lack = if self.uses_frame_pointers { "" } else { "unwind tables or " };
                let cause = format!("they end in code without {lack}frame pointers{place}");
                (cause, self.remedy_for_frames(&site.code).map(str::to_owned))
            }
            Cut::StackUnreadable if site.is_in_kernel => (
                "the kernel could not copy them, as during page faults and exec".to_owned(),
                self.events.first().filter(|it| it.user && it.is_clock()).map(|it| {
                    format!("-e {}:u leaves those out", it.name.split(':').next().unwrap_or(""))
                }),
            ),
            Cut::StackUnreadable => (
                format!("they go on in memory that was not copied, such as another stack{place}"),
                self.why_not_exact(count).filter(|_| !self.uses_frame_pointers),
            ),
            Cut::UnsupportedRule | Cut::NoProgress => {
                (format!("their unwind rules cannot be followed{place}"), try_frame_pointers)
            }
            Cut::UnmappedAddress => (
                format!("they lead outside all known code{place}"),
                if site.code == Code::Jvm {
                    self.remedy_for_frames(&site.code).map(str::to_owned)
                } else {
                    try_frame_pointers
                },
            ),
            Cut::ImageUnreadable => self.unreadable_file(&site.code),
            Cut::TooDeep => (
                "they have more than 7,000 frames, which is all that a profile can hold".to_owned(),
                None,
            ),
            Cut::NotSampled => (
                "they are of time off the CPU, which began where no stack could be taken"
                    .to_owned(),
                self.run_as_root(),
            ),
            Cut::Unexplained => ("the file that they came from does not say why".to_owned(), None),
            Cut::Process32Bit => (
                format!("they run through code of another architecture than their thread's{place}"),
                try_frame_pointers,
            ),
        };
        remedy.map_or(cause.clone(), |remedy| format!("{cause}; {remedy}"))
    }

    fn run_as_root(&self) -> Option<String> {
        (!self.is_root && !self.is_android).then(|| "run as root".to_owned())
    }

    fn too_deep_for_copy(&self, count: u64) -> (String, Option<String>) {
        let larger_copy = (self.stack_copy < MAX_STACK_COPY).then_some(TRY_LARGEST_COPY);
        let Some(why) = self.why_not_exact(count) else {
            let cause =
                "they are deeper than 1 MB, or on a stack that the program allocated itself";
            return (cause.to_owned(), larger_copy.map(|it| format!("for the latter, {it}")));
        };
        let kilobytes = self.stack_copy.div_ceil(1024);
        let cause = format!("they are deeper than the kernel's copy of {kilobytes} KB, and {why}");
        (cause, larger_copy.map(str::to_owned))
    }

    /// What lets stacks be unwound through `code`.
    fn remedy_for_frames(&self, code: &Code) -> Option<&'static str> {
        match code {
            Code::Jvm if self.uses_frame_pointers => Some(
                "run the JVM with -XX:+PreserveFramePointer, or use --call-graph dwarf, which needs no flag for OpenJDK 11 to 25",
            ),
            Code::Jvm => Some("run the JVM with -XX:+PreserveFramePointer"),
            Code::KnownJvm => None,
            Code::Generated => {
                Some("its runtime must keep frame pointers, or write a jitdump with unwind records")
            }
            _ if self.uses_frame_pointers => Some("--call-graph dwarf needs none"),
            Code::File(_) => Some("if it is C or C++, build it with -fasynchronous-unwind-tables"),
            Code::Unknown => None,
        }
    }

    fn unreadable_file(&self, code: &Code) -> (String, Option<String>) {
        let Code::File(path) = code else {
            return ("their files could not be read".to_owned(), None);
        };
        // Opening anything but a plain file could block, or have an effect.
        let opened = std::fs::metadata(path)
            .and_then(|it| it.is_file().then(|| File::open(path)).transpose());
        let (fault, remedy) = match opened.map_err(|error| error.kind()) {
            Err(ErrorKind::PermissionDenied) => ("is not yours to read", self.run_as_root()),
            Err(_) => ("was gone before ringtap could open it", self.run_as_root()),
            Ok(_) => ("is damaged, is no ELF file, or is no longer the file that ran", None),
        };
        (
            format!("they end in files that could not be read, most often {path}, which {fault}"),
            remedy,
        )
    }

    /// Why a recording that sampled for `elapsed` has no samples, and what would help.
    pub fn explain_absence(
        &self,
        arguments: &RecordArgs,
        stats: &Stats,
        elapsed: Duration,
    ) -> String {
        let names: Vec<_> = self.events.iter().map(|it| it.name.as_str()).collect();
        let faster = self.faster();
        if elapsed.is_zero() && arguments.delay.is_some() {
            "the recording ended before its --delay was over; shorten that".to_owned()
        } else if stats.lost() > 0 {
            "all were lost".to_owned()
        } else if arguments.filters.is_given() && stats.processes == 0 {
            "no thread passed the --include- and --exclude- options; loosen them".to_owned()
        } else if !self.events.iter().any(EventType::is_clock) {
            let or = if self.events.iter().all(|it| it.rate == Rate::Period(1)) {
                ""
            } else {
                " often enough"
            };
            format!(
                "{} did not happen{or}; record for longer, or choose another event",
                names.join(" and ")
            )
        } else if arguments.cpus.is_some() {
            format!("the target hardly ran on the CPUs of --cpu; name more of them, or {faster}")
        } else {
            let or = if arguments.trace_offcpu {
                ""
            } else {
                ", or add --trace-offcpu to see where it waits"
            };
            let target = if arguments.filters.is_given() {
                "the threads that passed the filters"
            } else {
                "the target"
            };
            format!("{target} ran for less than a sampling period; {faster}{or}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup(exact_copy: ExactCopy) -> RecordingSetup {
        RecordingSetup {
            events: vec![ringtap_recorder::find_event("task-clock", None).unwrap()],
            uses_frame_pointers: false,
            stack_copy: 32 << 10,
            larger_rings: LargerRings::default(),
            exact_copy,
            is_root: true,
            is_android: false,
        }
    }

    #[test]
    fn no_remedy_repeats_an_option_or_is_for_another_machine_or_language() {
        use Cut::*;
        let reasons = [
            StackCopyExhausted,
            StackUnreadable,
            UnsupportedRule,
            NoFramePointer,
            UnmappedAddress,
            ImageUnreadable,
            Process32Bit,
            NotSampled,
        ];
        let codes = [
            Code::File("/gone".to_owned()),
            Code::Jvm,
            Code::KnownJvm,
            Code::Generated,
            Code::Unknown,
        ];
        for (code, bits) in codes.iter().flat_map(|it| (0..32).map(move |bits| (it, bits))) {
            let [uses_frame_pointers, is_in_kernel, is_root, is_android, is_on] =
                std::array::from_fn(|at| bits >> at & 1 == 1);
            let exact_copy =
                if is_on { ExactCopy::On { skipped: 0 } } else { ExactCopy::TurnedOff };
            let setup = RecordingSetup {
                uses_frame_pointers,
                stack_copy: MAX_STACK_COPY,
                is_root,
                is_android,
                ..setup(exact_copy)
            };
            let site = Site { code: code.clone(), is_in_kernel, ..Site::default() };
            for advice in reasons.map(|reason| setup.explain(reason, 10, &site)) {
                let never_if = |condition: bool, text: &str| {
                    assert!(!(condition && advice.contains(text)), "{advice}");
                };
                never_if(true, "dwarf,65528");
                never_if(true, "lower -f");
                never_if(true, "cpu-clock");
                never_if(uses_frame_pointers || is_android, "--call-graph fp");
                never_if(!is_in_kernel, ":u");
                never_if(is_root || is_android, "root");
                never_if(*code != Code::Jvm, "-XX:");
                never_if(!matches!(code, Code::File(_)), "-fasynchronous");
            }
        }
    }

    #[test]
    fn each_cause_gets_its_own_remedy() {
        let on = setup(ExactCopy::On { skipped: 10 });
        let at = |code| Site { code, ..Site::default() };
        let no_root =
            RecordingSetup { is_root: false, ..setup(ExactCopy::Needs("root".to_owned())) };
        let in_kernel = Site { is_in_kernel: true, ..Site::default() };
        let cases = [
            (on.explain(Cut::NoFramePointer, 10, &at(Code::Jvm)), "-XX:+PreserveFramePointer"),
            (on.explain(Cut::StackUnreadable, 10, &in_kernel), "-e task-clock:u leaves"),
            (on.explain(Cut::StackCopyExhausted, 10, &in_kernel), "10 exact copies were skipped"),
            (on.explain(Cut::StackCopyExhausted, 100, &in_kernel), "deeper than 1 MB"),
            (
                no_root.explain(Cut::StackCopyExhausted, 10, &in_kernel),
                "32 KB, and exact copies need root; try",
            ),
            (
                no_root.explain(Cut::ImageUnreadable, 10, &at(Code::File("/gone".to_owned()))),
                "/gone, which was gone",
            ),
            (no_root.explain(Cut::NotSampled, 10, &in_kernel), "run as root"),
        ];
        for (advice, expected) in cases {
            assert!(advice.contains(expected), "{advice}");
        }
    }
}

//! Why stacks are cut, and what would help. No remedy names an option that was given, or one that
//! cannot help on this machine.

use ringtap_proto::Cut;
use ringtap_proto::record::{CallGraph, MAX_STACK_COPY};

use crate::record_args::RecordArgs;

/// The facts about a recording that decide which remedies can still help.
#[derive(Clone, Copy)]
pub struct RecordingSetup {
    pub call_graph: Option<CallGraph>,
    pub has_deep_copy: bool,
    pub no_deep_copy: bool,
    pub is_user_only: bool,
    pub is_root: bool,
    pub is_android: bool,
}

impl RecordingSetup {
    pub fn new(arguments: &RecordArgs, has_deep_copy: bool) -> Self {
        Self {
            call_graph: arguments.call_graph,
            has_deep_copy,
            no_deep_copy: arguments.no_deep_copy,
            is_user_only: arguments.events.iter().any(|event| event.ends_with(":u")),
            is_root: nix::unistd::geteuid().is_root(),
            is_android: ringtap_recorder::is_android(),
        }
    }

    /// Whether running as root would let BPF copy deep stacks.
    pub fn would_root_copy_exactly(self) -> bool {
        !self.has_deep_copy && !self.no_deep_copy && !self.is_root && !self.is_android
    }

    pub fn explain(self, reason: Cut) -> String {
        let remedies = self.remedies(reason).into_iter().filter_map(|it| it.0.then_some(it.1));
        [self.cause(reason)].into_iter().chain(remedies).collect::<Vec<_>>().join("; ")
    }

    fn uses_frame_pointers(self) -> bool {
        self.call_graph == Some(CallGraph::FramePointers)
    }

    fn cause(self, reason: Cut) -> &'static str {
        match reason {
            Cut::StackCopyExhausted if self.has_deep_copy => {
                "they are deeper than 1 MB, on a stack that the program allocated itself, or came too fast"
            }
            Cut::StackCopyExhausted => "they are deeper than the kernel's copy",
            Cut::NoFramePointer if self.uses_frame_pointers() => {
                "they end in code without frame pointers, which is often the C library"
            }
            Cut::NoFramePointer => {
                "they run through code with neither unwind tables nor frame pointers"
            }
            Cut::StackUnreadable => {
                "the kernel could not copy them, as during page faults and exec"
            }
            Cut::UnsupportedRule | Cut::NoProgress => "their unwind rules cannot be followed",
            Cut::UnmappedAddress => "they lead outside all known code",
            Cut::ImageUnreadable => "their files are gone, damaged or not yours to read",
            Cut::TooDeep => {
                "they have more than 7,000 frames, which is all that a profile can hold"
            }
            Cut::NotSampled => {
                "they are of time off the CPU, which began where no stack could be taken"
            }
            Cut::Unexplained => "the file that they came from does not say why",
            Cut::Process32Bit => "ringtap does not read the unwind tables of 32-bit programs",
        }
    }

    /// The possible remedies, each with whether it applies to this recording.
    fn remedies(self, reason: Cut) -> Vec<(bool, &'static str)> {
        // Android's runtime and its 32-bit code keep no frame pointers.
        let may_try_fp = !self.uses_frame_pointers() && !self.is_android;
        let may_be_root = !self.is_root && !self.is_android;
        let has_largest_copy = match self.call_graph {
            Some(CallGraph::Dwarf(Some(bytes))) => bytes == MAX_STACK_COPY,
            _ => self.is_android && !self.has_deep_copy,
        };
        match reason {
            Cut::StackCopyExhausted => vec![
                (self.has_deep_copy, "lower -f"),
                (!has_largest_copy, "try --call-graph dwarf,65528"),
                (self.no_deep_copy, "root gets exact copies, which were turned off"),
                (
                    !self.has_deep_copy && !self.no_deep_copy,
                    "`ringtap doctor` says what exact copies need",
                ),
            ],
            Cut::NoFramePointer if self.uses_frame_pointers() => {
                vec![(true, "in 64-bit programs, --call-graph dwarf needs none")]
            }
            Cut::NoFramePointer => vec![
                (true, "build it with -fasynchronous-unwind-tables"),
                (!self.is_android, "Java needs -XX:+PreserveFramePointer"),
            ],
            Cut::StackUnreadable => vec![(!self.is_user_only, "-e cpu-clock:u leaves those out")],
            Cut::UnsupportedRule | Cut::NoProgress | Cut::UnmappedAddress => {
                vec![(may_try_fp, "try --call-graph fp")]
            }
            Cut::ImageUnreadable => vec![(may_be_root, "root can read deleted files")],
            Cut::NotSampled => vec![(may_be_root, "run as root")],
            Cut::Process32Bit => vec![
                (may_try_fp, "if they keep frame pointers, --call-graph fp follows those"),
                (self.is_android, "the system's recorders do, for a debuggable or profileable app"),
            ],
            Cut::TooDeep | Cut::Unexplained => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_remedy_repeats_an_option_or_sends_a_phone_to_frame_pointers() {
        use Cut::*;
        let reasons = [
            StackCopyExhausted,
            StackUnreadable,
            UnsupportedRule,
            NoFramePointer,
            UnmappedAddress,
            Process32Bit,
            NotSampled,
        ];
        let given = [
            (CallGraph::FramePointers, "--call-graph fp"),
            (CallGraph::Dwarf(Some(MAX_STACK_COPY)), "--call-graph dwarf,65528"),
        ];
        for ((call_graph, option), bits) in
            given.into_iter().flat_map(|it| (0..32).map(move |bits| (it, bits)))
        {
            let [has_deep_copy, no_deep_copy, is_user_only, is_root, is_android] =
                std::array::from_fn(|at| bits >> at & 1 == 1);
            let call_graph = Some(call_graph);
            let setup = RecordingSetup {
                call_graph,
                has_deep_copy,
                no_deep_copy,
                is_user_only,
                is_root,
                is_android,
            };
            for advice in reasons.map(|reason| setup.explain(reason)) {
                assert!(!advice.contains(option) && !advice.contains("--no-deep-copy"), "{advice}");
                assert!(!(is_user_only && advice.contains(":u")), "{advice}");
                assert!(!(is_root && advice.contains("run as root")), "{advice}");
                assert!(!(is_android && advice.contains("--call-graph fp")), "{advice}");
            }
        }
    }
}

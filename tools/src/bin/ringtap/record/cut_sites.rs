//! Where cut stacks end, so that the summary can name the code at fault.

use std::collections::{BTreeMap, HashMap};

use ringtap_proto::{Cut, Frame, Image, ImageKind, Language, Sample, Shared, Verdict};

/// Sites and processes beyond this many are not remembered.
const MAX_ENTRIES: usize = 4096;

/// The kind of code that a stack's outermost known frame is in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Code {
    File(String),
    /// Code that a Java virtual machine has generated.
    Jvm,
    /// The same, in one whose frames ringtap reads. No flag would help that.
    KnownJvm,
    Generated,
    #[default]
    Unknown,
}

/// What a number of cut stacks have in common.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub code: Code,
    /// Whether the thread was running in the kernel.
    pub is_in_kernel: bool,
    /// Whether the thread was blocked before the recording began, so that procfs gave its stack.
    pub was_blocked: bool,
    /// Whether they are as long as the kernel lets a call chain be.
    pub is_at_chain_limit: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    reason: Cut,
    image_id: Option<u64>,
    is_in_kernel: bool,
    was_blocked: bool,
    is_at_chain_limit: bool,
}

struct Tally {
    image: Option<Shared<Image>>,
    pid: u32,
    stacks: u64,
}

pub struct CutSites {
    tallies: BTreeMap<Key, Tally>,
    /// With whether each has had a frame of Java.
    jvm_pids: HashMap<u32, bool>,
    max_chain: usize,
}

fn image(frame: Option<&Shared<Frame>>) -> Option<&Shared<Image>> {
    Some(&frame?.mapping.as_ref()?.image)
}

impl CutSites {
    pub fn new() -> Self {
        let setting = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_stack");
        let max_chain = setting.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(usize::MAX);
        Self { tallies: BTreeMap::new(), jvm_pids: HashMap::new(), max_chain }
    }

    pub fn add(&mut self, Sample { thread, stack, off_cpu, .. }: &Sample) {
        let (process, leaf) = (&thread.process, image(stack.frames.get(stack.kernel_frames)));
        let is_java = leaf.is_some_and(|it| it.language() == Some(Language::Java));
        if (is_java
            || process.name == "java"
            || leaf.is_some_and(|it| it.path.ends_with("/libjvm.so")))
            && self.jvm_pids.len() < MAX_ENTRIES
        {
            *self.jvm_pids.entry(process.pid).or_default() |= is_java;
        }
        let Verdict::Cut(reason) = stack.verdict else { return };
        let image = image(stack.frames.last());
        let key = Key {
            reason,
            image_id: image.map(Shared::id),
            is_in_kernel: stack.kernel_frames > 0 && off_cpu.is_none(),
            was_blocked: stack.kernel_frames == 0 && off_cpu.is_some(),
            is_at_chain_limit: stack.frames.len() >= self.max_chain,
        };
        if let Some(tally) = self.tallies.get_mut(&key) {
            tally.stacks += 1;
        } else if self.tallies.len() < MAX_ENTRIES {
            self.tallies.insert(key, Tally { image: image.cloned(), pid: process.pid, stacks: 1 });
        }
    }

    /// The site of the most stacks that were cut for `reason`.
    pub fn commonest(&self, reason: Cut) -> Site {
        let tallies = self.tallies.iter().filter(|(key, _)| key.reason == reason);
        let Some((key, tally)) = tallies.max_by_key(|it| it.1.stacks) else {
            return Site::default();
        };
        let code = match tally.image.as_deref() {
            None | Some(Image { kind: ImageKind::Kernel, .. }) => Code::Unknown,
            Some(image) if image.language() == Some(Language::Java) => Code::KnownJvm,
            Some(Image { kind: ImageKind::Generated, .. }) => match self.jvm_pids.get(&tally.pid) {
                Some(true) => Code::KnownJvm,
                Some(false) => Code::Jvm,
                None => Code::Generated,
            },
            Some(image) => Code::File(image.path.clone()),
        };
        let Key { is_in_kernel, was_blocked, is_at_chain_limit, .. } = *key;
        Site { code, is_in_kernel, was_blocked, is_at_chain_limit }
    }
}

//! Giving the time off the CPU to the function that waited. Every such stack ends in the scheduler.

use foldhash::HashMap;
use ringtap_profile::own_code::own_function;
use ringtap_proto::{Frame, Sample, Shared, Stack};

/// Past this many stacks, all are forgotten.
const MAX_KNOWN: usize = 100_000;

/// Takes out of off-CPU stacks all that the program's own code has called.
#[derive(Default)]
pub struct WaitTrimmer {
    /// By `Shared::id`.
    trimmed: HashMap<u64, Shared<Stack>>,
}

impl WaitTrimmer {
    pub fn trim(&mut self, sample: &mut Sample) {
        if sample.off_cpu.is_none() {
            return;
        } else if self.trimmed.len() >= MAX_KNOWN {
            self.trimmed.clear();
        }
        let known = self.trimmed.entry(sample.stack.id());
        sample.stack = known.or_insert_with(|| trimmed(&sample.stack)).clone();
    }
}

/// The name of the function that a wait with this stack is given to.
pub fn waiting_function(stack: &Shared<Stack>) -> String {
    trimmed(stack).frames.first().and_then(|it| it.names().next()).unwrap_or_default().into_owned()
}

/// A stack without any of the program's own code loses only the kernel's frames, if it has others.
fn trimmed(stack: &Shared<Stack>) -> Shared<Stack> {
    let (index, level) = own_function(stack).unwrap_or((stack.kernel_frames, 0));
    let Some((frame, callers)) = stack.frames.get(index..).and_then(<[_]>::split_first) else {
        return stack.clone();
    };
    let leaf = match level {
        0 => frame.clone(),
        _ => Shared::new(Frame { lines: frame.lines[level..].into(), ..Frame::clone(frame) }),
    };
    let frames = [leaf].into_iter().chain(callers.iter().cloned()).collect();
    Shared::new(Stack { frames, kernel_frames: 0, verdict: stack.verdict })
}

//! What is known about the code that one process generates or interprets.

use crate::jit::JitCode;
use crate::runtime::{Runtime, RuntimeProcess};

pub struct GeneratedCode {
    /// From its perf map or its jitdump.
    pub jit: JitCode,
    /// From its language runtime, if we can ask that.
    pub runtime: Option<Box<dyn RuntimeProcess>>,
    /// Which runtime that is.
    pub kind: Option<&'static dyn Runtime>,
}

impl GeneratedCode {
    pub fn new(pid: u32) -> Self {
        Self { jit: JitCode::new(pid), runtime: None, kind: None }
    }

    /// Brings both to the time of a sample.
    pub fn advance(&mut self, time: u64) {
        if let Some(runtime) = &mut self.runtime {
            runtime.seek(time);
        }
        self.jit.advance(time);
    }

    /// A value that stays the same for as long as every address keeps its name. There is none if a
    /// runtime names the addresses of its code, because those names can change unseen.
    pub fn version(&self) -> Option<(u64, u64)> {
        self.kind.is_none_or(Runtime::adds_frames).then(|| self.jit.version())
    }
}

//! One process that has loaded a JVM.

use std::cell::RefCell;

use ringtap_proto::{Cut, Verdict};

use super::callers::{Step, StubRows};
use super::jvm::Jvm;
use super::target::Target;
use super::vm_structs::VmStructs;
use crate::address_space::{AddressSpace, Region};
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::{MixedStack, NativeStack, ProcessMemory, RuntimeProcess};
use crate::unwind::{MAX_DEPTH, StackFrame, StackMemory, StackReader, StepError};

/// What the JVM can do for a profiler that does not understand it.
const FLAGS: &str = "run it with -XX:+PreserveFramePointer, and have it write a perf map";

enum State {
    /// With the time at which reading has failed, if it has.
    Unread(Option<u64>),
    Known(Box<Jvm>, StubRows),
    /// With the cause and a remedy.
    Unknown(String),
}

pub struct HotSpotProcess {
    library: Region,
    memory: ProcessMemory,
    time: u64,
    state: RefCell<State>,
}

impl HotSpotProcess {
    pub fn new(library: Region, memory: ProcessMemory) -> Self {
        Self { library, memory, time: 0, state: State::Unread(None).into() }
    }

    /// Tables that cannot be read count as unknown only if they `have_failed` before, because the
    /// process may just have ended.
    fn read(&self, have_failed: bool) -> State {
        if let Err(cause) = self.memory.check_access() {
            return State::Unknown(cause);
        }
        let elf = self.library.module.elf();
        if elf.is_some_and(|it| it.address_size != 8) {
            return State::Unknown("its JVM is 32-bit; run it with a 64-bit build".to_owned());
        }
        let arch = elf.and_then(|it| it.arch);
        let tables = VmStructs::read(&self.memory, |name| self.library.exported_symbol(name));
        let target = match arch.zip(tables) {
            Some((arch, tables)) => Target::new(self.memory.clone(), arch, &tables),
            None if have_failed => Err("its JVM's tables are not those of OpenJDK".to_owned()),
            None => return State::Unread(Some(self.memory.inspector.now())),
        };
        match target {
            Ok(target) => State::Known(Box::new(Jvm::new(target)), StubRows::default()),
            Err(cause) => State::Unknown(format!("{cause}; {FLAGS}")),
        }
    }

    /// Calls `visit` if `address` is in the code cache. The JVM is first read when generated code has
    /// run, because its tables are complete by then.
    fn at<T>(&self, address: u64, visit: impl FnOnce(&mut Jvm, &mut StubRows) -> T) -> Option<T> {
        let mut state = self.state.borrow_mut();
        if let State::Unread(failed_at) = *state
            && failed_at.is_none_or(|it| it < self.time)
        {
            *state = self.read(failed_at.is_some());
        }
        let State::Known(jvm, stub_rows) = &mut *state else { return None };
        jvm.target.time = self.time;
        jvm.contains(address).then(|| visit(jvm, stub_rows))
    }

    /// Pushes the functions of a frame in the code cache, unless they are not known.
    fn push_functions(
        &self,
        frame: &StackFrame,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Option<()> {
        self.at(frame.address, |jvm, _| {
            let push = |function: &_, line| mixed.push_source(function, line);
            jvm.functions(&frame.regs(), &native.memory, push)
        })?
    }
}

impl RuntimeProcess for HotSpotProcess {
    fn seek(&mut self, time: u64) {
        self.time = time;
    }

    fn caller(
        &self,
        frame: &RegisterFile,
        stack: &mut StackReader<'_>,
        space: &AddressSpace,
    ) -> Option<Result<UnwindRegs, StepError>> {
        self.at(frame.regs.pc, |jvm, stub_rows| {
            Step { jvm, stub_rows, frame, stack, space }.caller()
        })
    }

    fn bytecode_position(&self, regs: &UnwindRegs, stack: &StackMemory<'_>) -> Option<u64> {
        let State::Known(..) = *self.state.borrow() else { return None };
        self.at(regs.pc, |jvm, _| jvm.bytecode_position(regs, stack))?
    }

    fn add_frames(
        &mut self,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Result<(), String> {
        if let State::Unknown(cause) = self.state.get_mut() {
            return Err(cause.clone());
        }
        // Only the step to its caller shows that the code at a leaf is still what was sampled.
        let is_in_doubt =
            native.frames.len() == 1 && mixed.verdict == Verdict::Cut(Cut::NoFramePointer);
        for frame in native.frames {
            let is_known = frame.location().is_generated && !is_in_doubt;
            if !is_known || self.push_functions(frame, native, mixed).is_none() {
                mixed.push_native(frame);
            }
            if mixed.chain.user_addresses().len() > MAX_DEPTH {
                mixed.chain.truncate_user_frames(MAX_DEPTH);
                mixed.verdict = Verdict::Cut(Cut::TooDeep);
                break;
            }
        }
        Ok(())
    }
}

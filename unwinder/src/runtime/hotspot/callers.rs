//! The step from a frame in a JVM's generated code to its caller.
//!
//! A frame that has made a call has a known shape. One that was interrupted may be half built, so
//! its instructions decide. Either way, the step counts only if it ends where a call can return.

use foldhash::HashMap;
use gimli::{AArch64, Register, X86_64};
use ringtap_proto::{Arch, Cut};

use super::blob::{Blob, Kind};
use super::code_cache::CallSite;
use super::interpreter::{Interpreter, LAST_SP, METHOD, SENDER_SP, Stage};
use super::jvm::Jvm;
use super::nmethod::NMethod;
use crate::address_space::AddressSpace;
use crate::cfi::UnwindRow;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::unwind::{CfaBase, Code, StackReader, StepError, evaluate};

const LOST: StepError = StepError::Cut(Cut::NoFramePointer);
/// Past this many addresses in stubs, their rows are forgotten.
const MAX_STUB_ROWS: usize = 10_000;
/// A stub's frame, and the arguments and locals of an interpreted one, are smaller than this.
const LARGEST_GAP: u64 = 16 << 10;

type Found = Result<UnwindRegs, StepError>;

/// By address, and whether the frame was interrupted there. Stubs are long, and seldom freed.
pub type StubRows = HashMap<(u64, bool), Option<UnwindRow>>;

/// Where code that has no frame may have moved the caller's registers.
#[derive(Clone, Copy, Default)]
struct Moved {
    return_address: Option<Register>,
    sp: Option<Register>,
    /// An adapter may not have set `sp` yet. The interpreter is always entered and left with it.
    may_be_unset: bool,
}

pub struct Step<'a, 'stack> {
    pub jvm: &'a mut Jvm,
    pub stub_rows: &'a mut StubRows,
    pub frame: &'a RegisterFile,
    pub stack: &'a mut StackReader<'stack>,
    pub space: &'a AddressSpace,
}

impl Step<'_, '_> {
    pub fn caller(&mut self) -> Found {
        let site = self.jvm.site(&self.frame.regs).ok_or(LOST)?;
        match &site.blob.kind {
            Kind::Compiled(nmethod) => self.of_compiled(&site, nmethod),
            Kind::Interpreter(interpreter) => self.of_interpreted(interpreter),
            Kind::Adapter if self.frame.regs.is_interrupted => {
                self.of_frameless(Moved { may_be_unset: true, ..self.at_entry() })
            }
            Kind::Dispatch if self.frame.regs.is_interrupted => self.of_frameless(Moved::default()),
            // It has asked the JVM to patch its caller, and keeps its own stack pointer in r13.
            Kind::Adapter if self.arch() == Arch::X86_64 => {
                let sp = self.register(X86_64::R13)?;
                let pc = self.stack.read(sp)?;
                self.of_java(UnwindRegs::caller(pc, sp.wrapping_add(8), self.frame.regs.fp))
            }
            _ => self.of_stub(&site.blob),
        }
    }

    fn arch(&self) -> Arch {
        self.jvm.target.arch
    }

    fn register(&self, register: Register) -> Result<u64, StepError> {
        self.frame.get(register).ok_or(StepError::UnknownRegister)
    }

    /// arm64 may sign return addresses.
    fn unsigned(&self, caller: UnwindRegs) -> UnwindRegs {
        match self.arch() {
            Arch::X86_64 => caller,
            Arch::Arm64 => UnwindRegs { pc: caller.pc & self.space.address_mask(), ..caller },
        }
    }

    /// Between a call and the frame of an interpreted method.
    fn at_entry(&self) -> Moved {
        let (return_address, sp) = match self.arch() {
            Arch::X86_64 => (Some(X86_64::RAX), X86_64::R13),
            Arch::Arm64 if self.jvm.target.release < 20 => (None, AArch64::X13),
            Arch::Arm64 => (None, AArch64::X19),
        };
        Moved { return_address, sp: Some(sp), may_be_unset: false }
    }

    /// Between the end of that frame and the return.
    fn at_exit(&self) -> Moved {
        let (return_address, sp) = match self.arch() {
            Arch::X86_64 => (Some(X86_64::R13), X86_64::RBX),
            Arch::Arm64 => (None, AArch64::X20),
        };
        Moved { return_address, sp: Some(sp), may_be_unset: false }
    }

    /// The caller of a frame that ends at `end`. Every kind of frame has its frame record there.
    fn above(&mut self, end: u64) -> Found {
        let pc = self.stack.read(end.wrapping_sub(8))?;
        Ok(UnwindRegs::caller(pc, end, self.stack.read(end.wrapping_sub(16))?))
    }

    fn by_frame_size(&mut self, blob: &Blob) -> Found {
        self.above(self.frame.regs.sp.wrapping_add(blob.frame_size))
    }

    fn by_frame_pointer(&mut self) -> Found {
        let UnwindRegs { sp, fp, .. } = self.frame.regs;
        if fp < sp { Err(LOST) } else { self.above(fp.wrapping_add(16)) }
    }

    fn of_compiled(&mut self, site: &CallSite, nmethod: &NMethod) -> Found {
        let (blob, UnwindRegs { pc, is_interrupted, .. }) = (&site.blob, self.frame.regs);
        if !is_interrupted && site.is_safepoint {
            return self.by_frame_size(blob).and_then(|it| self.of_java(it));
        }
        // The intrinsics of method handles only jump on.
        let has_frame = pc > nmethod.prologue.start && blob.frame_size > 0;
        if is_interrupted && (!has_frame || nmethod.is_in_stubs(pc)) {
            return self.of_frameless(Moved::default());
        }
        let module = &blob.instructions(&self.jvm.target).ok_or(LOST)?;
        let code = Code { isa: self.arch().into(), module };
        let row = match is_interrupted && nmethod.prologue.contains(&pc) {
            true => code.row_from_start(nmethod.prologue.start, pc, true, CfaBase::StackPointer),
            false => code.row_in_fixed_frame(pc, is_interrupted, blob.frame_size),
        };
        let caller = evaluate(&row.ok_or(LOST)?, self.frame, self.stack)?.caller.regs;
        self.of_java(caller)
    }

    fn of_interpreted(&mut self, interpreter: &Interpreter) -> Found {
        let regs = self.frame.regs;
        let stage = interpreter.stage(self.arch(), &regs);
        match stage {
            Stage::Entering => return self.of_frameless(self.at_entry()),
            Stage::Running | Stage::Calling
                if regs.is_interrupted
                    && self.jvm.interpreted(interpreter, &regs, self.stack.memory).is_none() =>
            {
                return self.of_frameless(self.at_exit());
            }
            _ => {}
        }
        let caller = self.by_frame_pointer().and_then(|it| self.of_java(it))?;
        // Only a compiled caller needs its stack pointer, from before the arguments were moved.
        let site = self.jvm.call_site(caller.pc).ok_or(LOST)?;
        let sp = match (&site.blob.kind, self.at_entry().sp) {
            (Kind::Compiled(_), Some(sp)) if stage == Stage::Linking => self.register(sp)?,
            (Kind::Compiled(_), _) => self.stack.read(regs.fp.wrapping_sub(SENDER_SP))?,
            _ => caller.sp,
        };
        Ok(UnwindRegs { sp, ..caller })
    }

    /// The return address and the caller's stack pointer are where the call left them, or have been
    /// `moved`. The other place may hold those of an earlier call, so only one reading may hold.
    fn of_frameless(&mut self, moved: Moved) -> Found {
        let UnwindRegs { sp, fp, lr, .. } = self.frame.regs;
        let unmoved = match self.arch() {
            Arch::X86_64 => (self.stack.read(sp)?, sp.wrapping_add(8)),
            Arch::Arm64 => (lr, sp),
        };
        let popped = moved.return_address.map(|it| self.register(it)).transpose()?;
        let moved_sp = moved.sp.map(|it| self.register(it)).transpose()?;
        let moved_sp = moved_sp.filter(|it| it.wrapping_sub(sp) < LARGEST_GAP);
        let mut callers = Vec::new();
        for (pc, own_sp) in [unmoved].into_iter().chain(popped.map(|pc| (pc, sp))) {
            let Ok(caller) = self.of_java(UnwindRegs::caller(pc, unmoved.1, fp)) else { continue };
            let site = self.jvm.call_site(caller.pc).ok_or(LOST)?;
            if moved.sp.is_none() || !matches!(site.blob.kind, Kind::Compiled(_)) {
                callers.push(caller);
                continue;
            }
            for sp in moved_sp.into_iter().chain([own_sp]) {
                let next = self.above(sp.wrapping_add(site.blob.frame_size));
                if next.and_then(|it| self.of_java(it)).is_ok() {
                    callers.push(UnwindRegs { sp, ..caller });
                    if !moved.may_be_unset {
                        break;
                    }
                }
            }
        }
        callers.dedup();
        if let [caller] = callers[..] { Ok(caller) } else { Err(LOST) }
    }

    /// Most stubs set the frame pointer. Those that call into the JVM also say how large their frame is.
    fn of_stub(&mut self, blob: &Blob) -> Found {
        let regs = self.frame.regs;
        if is_call_stub(blob, regs.pc) && !regs.is_interrupted {
            return self.by_frame_pointer();
        }
        let by_size = |step: &mut Self| match blob.frame_size {
            0 => Err(LOST),
            _ => step.by_frame_size(blob),
        };
        let ways: [&dyn Fn(&mut Self) -> Found; 3] = match regs.is_interrupted {
            true => [&|it| it.by_instructions(blob), &Self::by_own_frame_pointer, &by_size],
            false => [&by_size, &|it| it.by_instructions(blob), &Self::by_own_frame_pointer],
        };
        for way in ways {
            match way(self).and_then(|caller| self.of_routine(caller)) {
                Err(StepError::Cut(Cut::NoFramePointer | Cut::StackUnreadable)) => {}
                found => return found,
            }
        }
        Err(LOST)
    }

    fn by_instructions(&mut self, blob: &Blob) -> Found {
        let UnwindRegs { pc, is_interrupted, .. } = self.frame.regs;
        if self.stub_rows.len() >= MAX_STUB_ROWS {
            self.stub_rows.clear();
        }
        let target = &self.jvm.target;
        let row = self.stub_rows.entry((pc, is_interrupted)).or_insert_with(|| {
            let module = &blob.instructions(target)?;
            Code { isa: target.arch.into(), module }.row_from_return(pc, is_interrupted)
        });
        Ok(evaluate(row.as_ref().ok_or(LOST)?, self.frame, self.stack)?.caller.regs)
    }

    /// Compiled code may leave the frame pointer at an interpreted frame further out.
    fn by_own_frame_pointer(&mut self) -> Found {
        let UnwindRegs { sp, fp, .. } = self.frame.regs;
        let method = self.stack.read(fp.wrapping_sub(METHOD));
        if fp.wrapping_sub(sp) > LARGEST_GAP || method.is_ok_and(|it| self.jvm.has_method(it)) {
            return Err(LOST);
        }
        match self.by_frame_pointer()? {
            // The barrier at a compiled method's entry pushes -1 before the frame pointer.
            UnwindRegs { pc: u64::MAX, sp, fp, .. } => {
                Ok(UnwindRegs::caller(self.stack.read(sp)?, sp.wrapping_add(8), fp))
            }
            caller => Ok(caller),
        }
    }

    /// Checks the `caller` of a Java method, or of code on the way to one.
    fn of_java(&mut self, caller: UnwindRegs) -> Found {
        let caller = self.unsigned(caller);
        let site = self.jvm.call_site(caller.pc).ok_or(LOST)?;
        let name = &site.blob.function.name;
        match &site.blob.kind {
            Kind::Interpreter(_) if caller.fp < caller.sp => Err(LOST),
            // So a stack that runs out of its copy ends in a frame whose method is known.
            Kind::Interpreter(_) => {
                Ok(self.stack.read(caller.fp.wrapping_sub(LAST_SP)).map(|_| caller)?)
            }
            Kind::Compiled(_) if site.is_safepoint => Ok(caller),
            Kind::Stub { .. } if is_call_stub(&site.blob, caller.pc) => Ok(caller),
            Kind::Stub { .. } if name.starts_with("upcall") => Ok(caller),
            // The outer frames of a virtual thread are on the heap until it returns here.
            Kind::Stub { .. } if name.contains("continuation") => Err(Cut::StackUnreadable.into()),
            _ => Err(LOST),
        }
    }

    /// Checks the `caller` of a stub. Any code can call one, and the walk checks native code.
    fn of_routine(&mut self, caller: UnwindRegs) -> Found {
        let caller = self.unsigned(caller);
        let is_possible = match self.jvm.contains(caller.pc) {
            true => self.jvm.call_site(caller.pc).is_some(),
            false => self.space.find(caller.pc).is_some(),
        };
        if is_possible && caller.sp >= self.frame.regs.sp { Ok(caller) } else { Err(LOST) }
    }
}

fn is_call_stub(blob: &Blob, pc: u64) -> bool {
    matches!(blob.kind, Kind::Stub { call_stub_return_address } if pc == call_stub_return_address)
}

//! A JVM that we understand, and the methods that its frames are running.

use std::sync::Arc;

use ringtap_proto::Shared;

use super::blob::{Kind, stub_function};
use super::cache::Cached;
use super::code_cache::{CallSite, CodeCache};
use super::interpreter::{Interpreter, LAST_SP, METHOD, Stage, bytecode_slot};
use super::methods::{Method, Methods};
use super::target::Target;
use crate::registers::UnwindRegs;
use crate::runtime::SourceFunction;
use crate::unwind::StackMemory;

pub struct Jvm {
    pub target: Target,
    code_cache: CodeCache,
    methods: Methods,
    /// It shares its blob with other routines.
    call_stub: Shared<SourceFunction>,
}

impl Jvm {
    pub fn new(target: Target) -> Self {
        let (code_cache, methods) = Default::default();
        Self { target, code_cache, methods, call_stub: stub_function("call_stub".to_owned()) }
    }

    /// Whether `address` is in its code cache.
    pub fn contains(&mut self, address: u64) -> bool {
        self.code_cache.contains(&self.target, address)
    }

    pub fn has_method(&mut self, address: u64) -> bool {
        self.methods.get(&self.target, address).is_some()
    }

    pub fn call_site(&mut self, pc: u64) -> Option<Arc<CallSite>> {
        self.code_cache.call_site(&self.target, &mut self.methods, pc)
    }

    /// The blob that a frame is running, and the scopes of its call if it has made one.
    pub fn site(&mut self, regs: &UnwindRegs) -> Option<Arc<CallSite>> {
        if !regs.is_interrupted {
            return self.call_site(regs.pc);
        }
        let blob = self.code_cache.blob(&self.target, &mut self.methods, regs.pc)?;
        Some(Arc::new(CallSite { blob, scopes: None, is_safepoint: false }))
    }

    /// The method of an interpreted frame, and its line or 0. There is none unless the frame pointer
    /// is the frame's own, and the frame is filled in.
    pub fn interpreted(
        &mut self,
        interpreter: &Interpreter,
        regs: &UnwindRegs,
        stack: &StackMemory<'_>,
    ) -> Option<(Arc<Cached<Method>>, u32)> {
        let word = |distance: u64| stack.read(regs.fp.checked_sub(distance)?).ok();
        let is_calling_java = word(LAST_SP)? != 0;
        match interpreter.stage(self.target.arch, regs) {
            Stage::Calling => {}
            Stage::Running if !is_calling_java => {}
            _ => return None,
        }
        let bytecode = word(bytecode_slot(self.target.arch))?;
        let method = self.methods.get(&self.target, word(METHOD)?)?;
        let has_bytecode = method.bytecodes.contains(&bytecode);
        let line = match has_bytecode && is_calling_java {
            true => method.line((bytecode - method.bytecodes.start) as u32),
            false => 0,
        };
        (has_bytecode || method.bytecodes.is_empty()).then_some((method, line))
    }

    /// Gives `push` each function that a frame is running, innermost first, with its line or 0.
    /// Returns `None`, before any, if they are not known for sure.
    pub fn functions(
        &mut self,
        regs: &UnwindRegs,
        stack: &StackMemory<'_>,
        mut push: impl FnMut(&Shared<SourceFunction>, u32),
    ) -> Option<()> {
        let site = self.site(regs).filter(|it| it.blob.is_sure(&self.target))?;
        let blob = &site.blob;
        match &blob.kind {
            Kind::Interpreter(interpreter) => match self.interpreted(interpreter, regs, stack) {
                Some((method, line)) if method.is_sure(&self.target) => {
                    push(&method.function, line)
                }
                _ => push(&blob.function, 0),
            },
            // Its own call has led there, so its frame is the next one.
            Kind::Compiled(nmethod) if regs.is_interrupted && nmethod.is_in_stubs(regs.pc) => {}
            Kind::Compiled(nmethod) => {
                let slot = nmethod.orig_pc_slot(regs.pc, regs.sp);
                let original = slot.and_then(|it| self.call_site(stack.read(it).ok()?));
                let original = original.filter(|it| Arc::ptr_eq(&it.blob, blob));
                // Between calls, the compiler does not say which of the inlined methods is running.
                match &original.as_ref().unwrap_or(&site).scopes {
                    Some(scopes) => {
                        scopes.iter().for_each(|(function, line)| push(function, *line))
                    }
                    None => push(&blob.function, 0),
                }
            }
            Kind::Stub { call_stub_return_address } if regs.pc == *call_stub_return_address => {
                push(&self.call_stub, 0)
            }
            _ => push(&blob.function, 0),
        }
        Some(())
    }

    /// The address of the bytecode that an interpreted frame last stored.
    pub fn bytecode_position(&mut self, regs: &UnwindRegs, stack: &StackMemory<'_>) -> Option<u64> {
        let Kind::Interpreter(_) = self.site(regs)?.blob.kind else { return None };
        stack.read(regs.fp.checked_sub(bytecode_slot(self.target.arch))?).ok()
    }
}

//! Putting JavaScript's functions into the stacks of one process.

use foldhash::HashMap;
use ringtap_proto::{Arch, Shared};

use super::code::Kind;
use super::code_cache::{CodeCache, Evidence, Found};
use super::frame::JsFrame;
use super::functions::without_script;
use super::heap::Heap;
use super::layout::Layout;
use crate::address_space::Region;
use crate::registers::UnwindRegs;
use crate::runtime::{MixedStack, NativeStack, ProcessMemory, RuntimeProcess, SourceFunction};
use crate::unwind::{Location, StackFrame};

/// A builtin without a frame has pushed no more words than this.
const MAX_PUSHED_WORDS: u64 = 8;
/// The builtins have fewer calls than this.
const MAX_CALLS: usize = 20_000;

pub struct V8Process {
    library: Region,
    memory: ProcessMemory,
    time: u64,
    /// Made for the first sample.
    reader: Option<Result<FrameReader, String>>,
}

impl V8Process {
    pub fn new(library: Region, memory: ProcessMemory) -> Self {
        Self { library, memory, time: 0, reader: None }
    }

    fn open(library: &Region, memory: &ProcessMemory) -> Result<FrameReader, String> {
        let module = &library.module;
        let layout = module.parsed_by_runtime(|| module.elf().map(Layout::of));
        let layout = layout
            .cloned()
            .flatten()
            .ok_or("its V8 was overwritten while it ran; restart it")??;
        memory.check_access()?;
        Ok(FrameReader::new(Heap::new(layout, memory.clone())))
    }
}

impl RuntimeProcess for V8Process {
    fn seek(&mut self, time: u64) {
        self.time = time;
    }

    fn forget_unused(&mut self, since: u64) {
        if let Some(Ok(reader)) = &mut self.reader {
            reader.code.forget_unused(since);
        }
    }

    fn add_frames(
        &mut self,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Result<(), String> {
        match self.reader.get_or_insert_with(|| Self::open(&self.library, &self.memory)) {
            Ok(reader) => reader.add_frames(self.time, native, mixed),
            Err(cause) if lacks_names(native) => return Err(cause.clone()),
            Err(_) => native.frames.iter().for_each(|it| mixed.push_native(it)),
        }
        Ok(())
    }
}

/// Whether JavaScript is on the stack, and the process does not name its code itself.
fn lacks_names(native: &NativeStack<'_>) -> bool {
    let mut frames = native.frames.iter();
    !native.jit.names_code() && frames.any(|it| JsFrame::at(&native.memory, it.fp).is_some())
}

pub struct FrameReader {
    code: CodeCache,
    /// Whether each call in a builtin is the interpreter's, so that a frame there has bytecode for sure.
    is_interpreter: HashMap<u64, bool>,
    unresolved: Shared<SourceFunction>,
    regexp: Shared<SourceFunction>,
}

/// A native frame in its stack.
#[derive(Clone, Copy)]
struct Site<'a> {
    native: &'a NativeStack<'a>,
    frame: &'a StackFrame,
    /// Its frame is the one at the frame pointer, which is a caller's if the code has built none.
    evidence: Evidence,
}

impl FrameReader {
    pub fn new(heap: Heap) -> Self {
        Self {
            code: CodeCache::new(heap),
            is_interpreter: HashMap::default(),
            unresolved: without_script("(unresolved function)"),
            regexp: without_script("(regular expression)"),
        }
    }

    pub fn add_frames(
        &mut self,
        time: u64,
        native: &NativeStack<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) {
        for (index, frame) in native.frames.iter().enumerate() {
            // Of the frames with one frame pointer, the outermost has built what is there. If it has
            // not, then the walk has followed that pointer past its caller.
            let is_outermost = native.frames.get(index + 1).is_none_or(|it| it.fp != frame.fp);
            let js_frame = is_outermost.then(|| JsFrame::at(&native.memory, frame.fp)).flatten();
            let site = Site { native, frame, evidence: Evidence { time, frame: js_frame } };
            if let Some(caller) = self.add(site, mixed).filter(|_| is_outermost) {
                self.add(Site { frame: &caller, ..site }, mixed);
            }
        }
    }

    /// Adds a frame, or the function that it runs. Gives its caller if it has no frame of its own.
    fn add(&mut self, site: Site<'_>, mixed: &mut MixedStack<'_, '_>) -> Option<StackFrame> {
        let region = site.native.space.find(site.frame.address);
        if region.is_some_and(|it| it.module.is_generated()) {
            return self.add_generated(site, mixed);
        }
        mixed.push_native(site.frame);
        let js_frame =
            site.evidence.frame.filter(|_| region.is_some_and(|it| it.runtime.is_some()))?;
        // That is the builtin's own frame, or its caller's, or that of a function which it interprets.
        let caller =
            site.frame.is_interrupted.then(|| self.caller_of_builtin(site, js_frame)).flatten();
        if caller.is_none()
            && let Some(function) = self.interpreted_function(site, js_frame)
        {
            mixed.push_source(&function, 0);
        }
        caller
    }

    fn add_generated(
        &mut self,
        site: Site<'_>,
        mixed: &mut MixedStack<'_, '_>,
    ) -> Option<StackFrame> {
        let Site { native, frame, evidence } = site;
        let found = self.code.compiled(frame.address, evidence);
        let function = match &found {
            _ if native.jit.may_name(frame.address) => None,
            Some(Found { function: Some(function), .. }) => Some(function.source.clone()),
            Some(found) if found.code.kind == Kind::RegExp => Some(self.regexp.clone()),
            Some(found) if found.code.kind != Kind::Other => Some(self.unresolved.clone()),
            // A copy of the interpreter, or code that has been freed.
            _ => evidence.frame.and_then(|it| self.confirmed_function(it, evidence)),
        };
        match function {
            Some(function) => mixed.push_source(&function, 0),
            None => mixed.push_native(frame),
        }
        let pushed = self.pushed_without_frame(site, &found?)?;
        site.caller(self.return_address(site, pushed)?)
    }

    /// If the function that was `found` has no frame: how many bytes it has pushed.
    fn pushed_without_frame(
        &self,
        Site { frame, evidence, .. }: Site<'_>,
        found: &Found,
    ) -> Option<u64> {
        match found.code.kind {
            _ if found.has_closure => None,
            // On x86-64, it calls a builtin to build its frame.
            Kind::Unoptimized { bytecode } => {
                let is_callers = evidence.frame?.bytecode != Some(bytecode);
                (is_callers && found.code.is_near_start(frame.address)).then_some(0)
            }
            Kind::Optimized { .. } if frame.is_interrupted => {
                found.code.pushed_without_frame(&self.code.heap, frame.address)
            }
            _ => None,
        }
    }

    fn return_address(&self, Site { native, frame, .. }: Site<'_>, pushed: u64) -> Option<u64> {
        match self.code.heap.layout.arch {
            Arch::X86_64 => native.memory.read(frame.sp.checked_add(pushed)?).ok(),
            _ => native.frames.first().filter(|it| it.sp == frame.sp).map(|_| native.lr),
        }
    }

    /// The function of `js_frame`, if that is not the builtin's own.
    fn interpreted_function(
        &mut self,
        site: Site<'_>,
        js_frame: JsFrame,
    ) -> Option<Shared<SourceFunction>> {
        let (Site { frame, evidence, .. }, bytecode) = (site, js_frame.bytecode?);
        if !frame.is_interrupted
            && let Some(&is_interpreter) = self.is_interpreter.get(&frame.address)
        {
            let found = is_interpreter.then(|| self.code.interpreted(bytecode, evidence))??;
            return Some(found.function.map_or_else(|| self.unresolved.clone(), |it| it.source));
        }
        let heap = &mut self.code.heap;
        let has_bytecode = heap.object(bytecode)?.instance_type == heap.layout.types.bytecode_array;
        let function =
            if has_bytecode { Some(self.confirmed_function(js_frame, evidence)?) } else { None };
        if !frame.is_interrupted && self.is_interpreter.len() < MAX_CALLS {
            self.is_interpreter.insert(frame.address, has_bytecode);
        }
        function
    }

    /// The function that both the bytecode and the closure of a frame belong to.
    fn confirmed_function(
        &mut self,
        js_frame: JsFrame,
        evidence: Evidence,
    ) -> Option<Shared<SourceFunction>> {
        let found = self.code.interpreted(js_frame.bytecode?, evidence)?;
        let is_confirmed = self.code.confirms(&found, js_frame.closure);
        Some(found.function.filter(|_| is_confirmed)?.source)
    }

    /// If an interrupted builtin has no frame, and so `js_frame` is its caller's.
    fn caller_of_builtin(&mut self, site: Site<'_>, js_frame: JsFrame) -> Option<StackFrame> {
        let Site { native, frame, evidence } = site;
        let nearest = site.caller(self.return_address(site, 0)?);
        if nearest.is_some_and(|it| self.is_interpreter.get(&it.address) == Some(&true)) {
            return nearest;
        }
        let slots = (frame.sp..frame.fp).step_by(8).take(MAX_PUSHED_WORDS as usize);
        let pushed = slots.filter_map(|slot| site.caller(native.memory.read(slot).ok()?));
        let is_generated = |it: &StackFrame| it.location().is_generated;
        let caller = nearest.into_iter().chain(pushed).find(is_generated)?;
        let found = self.code.compiled(caller.address, evidence)?;
        self.code.confirms(&found, js_frame.closure).then_some(caller)
    }
}

impl Site<'_> {
    /// The caller of a frame that has left the frame pointer alone, if `return_address` is in code.
    fn caller(self, return_address: u64) -> Option<StackFrame> {
        let regs = UnwindRegs::caller(return_address, self.frame.sp, self.frame.fp);
        let region = self.native.space.find(regs.address())?;
        Some(StackFrame::new(&regs, Location::new(regs.address(), Some(region)), 0))
    }
}

//! Folding a language runtime's own frames into the function that they serve.
//!
//! A Python function never runs itself: its interpreter does. Without folding, it has no self time.

use std::io;

use foldhash::{HashMap, HashSet};
use ringtap_proto::{Event, Frame, Language, Sample, Shared, Stack, Writer};

/// Past this many stacks, all are forgotten.
const MAX_KNOWN: usize = 100_000;

/// HotSpot's code on the way from a call to its method. `Interpreter` is not among it, because that
/// stands for a method that is not known.
const JAVA_CALL_STUBS: [&str; 5] = [
    "call_stub",
    "I2C/C2I adapters",
    "vtable chunks",
    "InlineCacheBuffer",
    "MethodHandles adapters",
];

/// Takes a runtime's frames out of stacks, where a function of its language is among their callers.
#[derive(Default)]
pub struct RuntimeFolder {
    /// By id, for the stacks that have frames of a language.
    folded: HashMap<u64, Shared<Stack>>,
    unchanged: HashSet<u64>,
}

impl RuntimeFolder {
    /// Replaces the stack of `sample`, if it has such frames.
    pub fn fold(&mut self, sample: &mut Sample) {
        if let Some(stack) = self.folded(&sample.stack) {
            sample.stack = stack;
        }
    }

    fn folded(&mut self, stack: &Shared<Stack>) -> Option<Shared<Stack>> {
        if self.unchanged.contains(&stack.id()) {
            return None;
        } else if let Some(known) = self.folded.get(&stack.id()) {
            return Some(known.clone());
        } else if self.folded.len().max(self.unchanged.len()) >= MAX_KNOWN {
            *self = Self::default();
        }
        if stack.frames.iter().all(|frame| frame.language().is_none()) {
            self.unchanged.insert(stack.id());
            return None;
        }
        let (mut frames, mut served) = (Vec::new(), None);
        for (depth, frame) in stack.frames.iter().enumerate().rev() {
            let is_user = depth >= stack.kernel_frames;
            if !(is_user && served.is_some_and(|language| serves(frame, language))) {
                frames.push(frame.clone());
            }
            served = frame.language().or(served);
        }
        frames.reverse();
        let folded = Shared::new(Stack { frames: frames.into(), ..**stack });
        self.folded.insert(stack.id(), folded.clone());
        Some(folded)
    }
}

/// Whether `frame` is part of how a function of `language` is run.
fn serves(frame: &Frame, language: Language) -> bool {
    let name = frame.function.as_ref().map_or("", |it| &it.name);
    let library = frame.mapping.as_ref().map_or("", |it| it.image.file_name());
    let starts_with = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
    match language {
        Language::Java if frame.language() == Some(language) => JAVA_CALL_STUBS.contains(&name),
        _ if frame.language().is_some() => false,
        // These two are work and waiting that the function's own code does not explain.
        Language::Python if starts_with(&["gc_collect", "take_gil"]) => false,
        // A program that has the interpreter linked in also has code of its own.
        Language::Python => {
            library.strip_prefix("lib").unwrap_or(library).starts_with("python3")
                || starts_with(&["_Py", "Py"])
        }
        Language::JavaScript => starts_with(&["Builtins_"]),
        Language::Java => starts_with(&["JavaCalls::call", "jni_invoke_"]),
        _ => false,
    }
}

/// Folds the stacks on their way to a picture.
pub(crate) struct FoldingWriter {
    pub writer: Box<dyn Writer>,
    pub folder: RuntimeFolder,
}

impl Writer for FoldingWriter {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        if let Event::Sample(sample) = event
            && let Some(stack) = self.folder.folded(&sample.stack)
        {
            return self.writer.write(&Event::Sample(Sample { stack, ..sample.clone() }));
        }
        self.writer.write(event)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    fn size(&self) -> u64 {
        self.writer.size()
    }

    fn memory(&self) -> usize {
        self.writer.memory()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.writer.finish()
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Synthesizer;

    use super::*;

    /// Stacks are root first, and each frame is `LIBRARY:NAME`.
    fn folded(stack: &str) -> String {
        let mut synthesizer = Synthesizer::default();
        let frames = stack.rsplit(' ').map(|it| it.split_once(':').unwrap());
        let frames: Vec<_> = frames.map(|(path, name)| synthesizer.frame(path, name)).collect();
        let stack = synthesizer.stack(&frames);
        let stack = RuntimeFolder::default().folded(&stack).unwrap_or(stack);
        stack.frames.iter().rev().map(|it| it.name()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_frames_that_serve_a_function_are_folded() {
        for (stack, expected) in [
            (
                "python3.11:Py_RunMain [python]:f python3.11:_PyEval_EvalFrameDefault \
                 python3.11:list_sort [python]:PyKey python3.11:long_add libc.so.6:malloc",
                "Py_RunMain f PyKey malloc",
            ),
            ("[python]:f libpython3.13.so:take_gil libpython3.13.so:wait", "f take_gil"),
            ("game:main [python]:f game:_PyEval_EvalFrameDefault game:draw", "main f draw"),
            (
                "node:Builtins_JSEntry [javascript]:f node:Builtins_LoadIC node:GC",
                "Builtins_JSEntry f GC",
            ),
            (
                "[java]:call_stub [java]:A.f liba.so:f libjvm.so:jni_invoke_static \
                 libjvm.so:JavaCalls::call_helper [java]:call_stub [java]:A.g [java]:Interpreter",
                "call_stub A.f f A.g Interpreter",
            ),
            ("python3.11:Py_RunMain python3.11:_PyEval_Vector", "Py_RunMain _PyEval_Vector"),
        ] {
            assert_eq!(folded(stack), expected);
        }
    }
}

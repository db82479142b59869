//! Hiding the frames through which ART gets from one Java method to the next.
//!
//! The rules are simpleperf's, and hold for methods that were compiled ahead of time too.

use ringtap_proto::{ArtPart, Frame, Shared};

use super::names::{art_part, is_method, is_trampoline, without_signature};

fn is_runtime(frame: &Frame) -> bool {
    art_part(frame) == Some(ArtPart::Runtime) || is_trampoline(frame)
}

/// Frames that follow one another, and are all the runtime's or all not.
struct Run<'a> {
    frames: &'a [Shared<Frame>],
    calls_method: bool,
    is_called_by_method: bool,
}

fn runs(frames: &[Shared<Frame>]) -> Vec<Run<'_>> {
    let mut end = 0;
    let runs = frames.chunk_by(|a, b| is_runtime(a) == is_runtime(b)).map(|run| {
        let calls_method = frames[..end].last().is_some_and(|it| is_method(it));
        end += run.len();
        let is_called_by_method = frames.get(end).is_some_and(|it| is_method(it));
        Run { frames: run, calls_method, is_called_by_method }
    });
    runs.collect()
}

impl Run<'_> {
    /// Whether it is the runtime on its way into a method, or out of one.
    fn is_transition(&self) -> bool {
        (self.calls_method || self.is_called_by_method) && is_runtime(&self.frames[0])
    }

    /// Whether it is what [`hide_art_frames`] leaves of a transition: ART's own native methods, without their
    /// trampolines. Otherwise a method calls only interpreters and entry points, which are not in
    /// ART's namespace. In a stack that ends among methods, one without a name may be either.
    fn is_native_method(&self, has_native_root: bool) -> bool {
        let is_alone = self.frames.len() == 1;
        let may_be_native = |frame: &Shared<Frame>| match frame.name() {
            _ if !frame.is_named() => is_alone && has_native_root,
            name => name.starts_with("art::") && (is_alone || name.contains("(_JNIEnv*")),
        };
        self.is_called_by_method && self.frames.iter().all(may_be_native)
    }

    fn shown(&self) -> impl Iterator<Item = &Shared<Frame>> {
        let (is_transition, mut callers) = (self.is_transition(), self.frames.iter().skip(1));
        // What a trampoline calls is a native method, even if it is one of ART's.
        self.frames.iter().filter(move |_| {
            callers.next().is_some_and(|caller| is_trampoline(caller)) || !is_transition
        })
    }
}

/// `frames` are leaf first. Text does not say whether its stacks have been through this already,
/// here or in simpleperf, so those that look like its result are left alone.
pub fn hide_art_frames(frames: &mut Vec<Shared<Frame>>) {
    if !frames.iter().any(|frame| is_method(frame)) {
        return;
    }
    let (runs, has_native_root) = (runs(frames), frames.last().is_some_and(|it| !is_method(it)));
    if runs.iter().all(|run| !run.is_transition() || run.is_native_method(has_native_root)) {
        return;
    }
    let mut shown: Vec<_> = runs.iter().flat_map(Run::shown).cloned().collect();
    // The interpreter hands a method over to its compiled form, which is no recursion.
    let mut callee = None::<Shared<Frame>>;
    shown.retain(|frame| {
        !callee.replace(frame.clone()).is_some_and(|callee| {
            (art_part(&callee), art_part(frame)) == (Some(ArtPart::Jit), Some(ArtPart::Dex))
                && without_signature(&callee.name()) == frame.name()
        })
    });
    *frames = shown;
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Synthesizer;

    /// Stacks are leaf first, with a letter for the library before each name.
    fn hidden(stack: &str) -> String {
        let mut synthesizer = Synthesizer::default();
        let libraries =
            [("r:", "libart.so"), ("d:", "a.jar"), ("j:", "[JIT app cache]"), ("o:", "a.odex")];
        let frames = stack.split(' ').map(|word| {
            let known = libraries.iter().find(|it| word.starts_with(it.0));
            known.map_or(("libc.so", word), |it| (it.1, &word[2..]))
        });
        let mut frames = frames.map(|(path, name)| synthesizer.frame(path, name)).collect();
        super::hide_art_frames(&mut frames);
        let words = frames.iter().map(|frame| {
            let path = &frame.mapping.as_ref().unwrap().image.path;
            let letter = libraries.iter().find(|it| it.1 == path).map_or("", |it| it.0);
            format!("{letter}{}", frame.name())
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn transitions_are_hidden_once() {
        for (raw, expected) in [
            ("o:A.b r:art_quick_invoke_stub r:art::Invoke o:A.a", "o:A.b o:A.a"),
            ("malloc r:art::Alloc r:art_quick_alloc o:a.odex+0x10", "malloc o:a.odex+0x10"),
            ("r:nterp_op_add d:A.b r:nterp_helper d:A.a", "d:A.b d:A.a"),
            ("r:libart.so+0x1 d:A.b r:libart.so+0x2 d:A.a", "d:A.b d:A.a"),
            ("f j:art_jni_trampoline j:A.a r:stub main", "f j:A.a main"),
            (
                "r:art::Wait r:art::Object_wait o:art_jni_trampoline o:A.a",
                "r:art::Object_wait o:A.a",
            ),
            (
                "r:libart.so+0x1 o:art_jni_trampoline o:A.a r:libart.so+0x2 main",
                "r:libart.so+0x1 o:A.a main",
            ),
            ("j:A.a r:art_quick_osr_stub d:A.a r:mterp d:A.a", "j:A.a d:A.a"),
            ("r:art::Collect r:art::Run main", "r:art::Collect r:art::Run main"),
            (
                "r:art::JNI::Get r:art::Check d:shop::f() d:A.a",
                "r:art::JNI::Get r:art::Check d:shop::f() d:A.a",
            ),
        ] {
            assert_eq!(hidden(raw), expected);
            assert_eq!(hidden(expected), expected);
        }
    }
}

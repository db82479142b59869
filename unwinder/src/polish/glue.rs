//! Hiding the frames through which ART gets from one Java method to the next, as simpleperf does.

use ringtap_proto::{ArtPart, Frame, Shared};

fn part(frame: &Frame) -> Option<ArtPart> {
    frame.mapping.as_ref()?.image.art_part()
}

fn is_java(frame: &Frame) -> bool {
    matches!(part(frame), Some(ArtPart::Dex | ArtPart::Jit))
}

fn is_trampoline(frame: &Frame) -> bool {
    !is_java(frame) && frame.function.as_ref().is_some_and(|it| it.name.ends_with("jni_trampoline"))
}

fn is_runtime(frame: &Frame) -> bool {
    part(frame) == Some(ArtPart::Runtime) || is_trampoline(frame)
}

/// `frames` are leaf first.
pub fn hide(frames: &mut Vec<Shared<Frame>>) {
    if !frames.iter().any(|frame| is_java(frame)) {
        return;
    }
    let (mut kept, mut start) = (Vec::new(), 0);
    for run in frames.chunk_by(|a, b| is_runtime(a) == is_runtime(b)) {
        let neighbours = [frames[..start].last(), frames.get(start + run.len())];
        let is_glue = is_runtime(&run[0]) && neighbours.into_iter().flatten().any(|it| is_java(it));
        // What a trampoline calls is a native method, even if it is one of ART's.
        let is_called = |index: usize| run.get(index + 1).is_some_and(|it| is_trampoline(it));
        kept.extend(
            run.iter().enumerate().filter(|it| !is_glue || is_called(it.0)).map(|it| it.1.clone()),
        );
        start += run.len();
    }
    // The interpreter hands a method over to its compiled form, which is no recursion.
    let is_handover = |inner: &Frame, outer: &Frame| {
        (part(inner), part(outer)) == (Some(ArtPart::Jit), Some(ArtPart::Dex))
            && method(&inner.name()) == outer.name()
    };
    let stays =
        |index: usize| kept.get(index + 1).is_none_or(|outer| !is_handover(&kept[index], outer));
    *frames =
        (0..kept.len()).filter(|&index| stays(index)).map(|index| kept[index].clone()).collect();
}

/// Older versions give a compiled method as `void package.Class.method(int)`.
pub fn method(name: &str) -> &str {
    name.split_once('(').and_then(|it| it.0.rsplit_once(' ')).map_or(name, |it| it.1)
}

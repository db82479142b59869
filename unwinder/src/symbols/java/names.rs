//! Telling the frames of Java and Kotlin methods from native ones.

use ringtap_proto::{ArtPart, Frame, ImageKind, Shared};

/// Stands for the source file of a line whose number is an offset in a method's bytecode.
pub const DEX_PC: &str = "[dex pc]";
/// dex2oat puts this in the name of code that several methods share.
pub const DEDUPED: &str = "[DEDUPED]";

pub fn art_part(frame: &Frame) -> Option<ArtPart> {
    frame.mapping.as_ref()?.image.art_part()
}

/// Whether `name` could be `package.Class.method`.
pub fn is_method_name(name: &str) -> bool {
    name.contains('.') && !name.contains("::") && !name.starts_with("_Z")
}

/// Whether the frame is in a method, however ART runs that.
pub fn is_method(frame: &Frame) -> bool {
    let has_methods_name = || is_method_name(&frame.name()) || frame.name() == DEDUPED;
    match art_part(frame) {
        None | Some(ArtPart::Runtime) => false,
        // An APK holds libraries too, and not every profiler says which member a frame is in.
        Some(ArtPart::Dex) if !frame.is_named() => {
            frame.mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Dex)
        }
        Some(ArtPart::Dex) => has_methods_name(),
        Some(ArtPart::Jit | ArtPart::Oat) => !is_trampoline(frame),
    }
}

/// Whether the frame leads from a method to its native code. Compilers write such stubs too.
pub fn is_trampoline(frame: &Frame) -> bool {
    frame.function.as_ref().is_some_and(|it| it.name.ends_with("jni_trampoline"))
}

/// The address for an interpreted frame, whose interpreter is the last of `callees`.
///
/// nterp and mterp give the current instruction. The switch interpreter always gives the start of
/// the method, so a frame there says no more than that. But only nterp calls other methods directly,
/// and such a frame is moved inside the first instruction.
pub fn interpreted_address(frame: &Frame, callees: &[Shared<Frame>]) -> u64 {
    let place = frame.mapping.as_ref().zip(frame.function.as_ref());
    let is_at_start = place.is_some_and(|it| it.0.image_address(frame.address) == it.1.start);
    let is_in_call = is_at_start
        && matches!(callees, [.., callee, _] if is_method(callee) || is_trampoline(callee));
    frame.address.saturating_add(is_in_call.into())
}

/// Some compilers give a method as `void package.Class.method(int)`.
pub fn without_signature(name: &str) -> &str {
    name.split_once('(').and_then(|it| it.0.rsplit_once(' ')).map_or(name, |it| it.1)
}

/// The same, but with the mark that older versions of dex2oat put after the name of shared code.
pub fn short_name(name: &str) -> String {
    match name.strip_suffix(DEDUPED).and_then(|it| it.strip_suffix(' ')) {
        Some(shared) => format!("{} {DEDUPED}", without_signature(shared)),
        None => without_signature(name).to_owned(),
    }
}

/// The path of a class's source `file`, below the root of its sources.
pub fn source_path(class: &str, file: &str) -> String {
    match class.rsplit_once('.').filter(|_| !file.contains('/')) {
        Some((package, _)) => format!("{}/{file}", package.replace('.', "/")),
        None => file.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_code_keeps_its_mark() {
        assert_eq!(short_name("void a.B.c(int, long)"), "a.B.c");
        assert_eq!(short_name("void a.B.c(int) [DEDUPED]"), "a.B.c [DEDUPED]");
        assert_eq!(short_name("a.B.c [DEDUPED]"), "a.B.c [DEDUPED]");
    }
}

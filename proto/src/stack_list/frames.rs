//! The frames of an entry.

use std::borrow::Cow;

use super::entry::Row;
use crate::apple::demangled;
use crate::text::is_digits;
use crate::{Frame, Image, Shared, Synthesizer};

const KERNEL_START: u64 = 0xffff_0000_0000_0000;
/// How the outermost frame of a kernel's stack begins: Linux's entry points and DTrace's modules.
const KERNEL_ROOTS: [&str; 17] = [
    "entry_SYS",
    "asm_exc_",
    "asm_sysvec_",
    "asm_common_interrupt",
    "ret_from_fork",
    "secondary_startup_64",
    "common_startup_64",
    "el0_",
    "el0t_",
    "__primary_switched",
    "__secondary_switched",
    "0xffff",
    "unix`",
    "genunix`",
    "kernel`",
    "mach_kernel`",
    "vmlinux`",
];

/// Parses an address. Without `0x`, it must be too long and have too many digits to be a word.
fn address(word: &str) -> Option<u64> {
    let is_bare = word.len() > 4 && word.contains(|it: char| it.is_ascii_digit());
    u64::from_str_radix(word.strip_prefix("0x").or(is_bare.then_some(word))?, 16).ok()
}

/// Some versions of bcc print a name as Python spells bytes: `b'NAME'`.
pub fn without_quotes(name: &str) -> &str {
    name.strip_prefix("b'").and_then(|it| it.strip_suffix('\'')).unwrap_or(name)
}

/// Removes `+12` or `+0xc`, and the `@SOURCE:LINE` that bpftrace may put after that.
fn without_offset(name: &str) -> &str {
    let is_offset = |text: &str| {
        let offset = text.split('@').next().unwrap_or_default();
        is_digits(offset) || offset.starts_with("0x") && address(offset).is_some()
    };
    name.rsplit_once('+').filter(|it| is_offset(it.1)).map_or(name, |it| it.0)
}

/// The library and the name in ``MODULE`NAME+OFFSET``, or in `#NUMBER ADDRESS NAME+OFFSET (FILE)`,
/// of which any part may be missing.
fn parse(line: &str) -> (&str, Cow<'_, str>) {
    let line = without_quotes(line);
    if let Some((module, name)) = line.split_once('`') {
        let is_place = name.starts_with("0x") && address(name).is_some();
        let name = if is_place {
            format!("{module}+{name}").into()
        } else {
            demangled(without_offset(name))
        };
        return (module, name);
    }
    let numbered = line.strip_prefix('#').and_then(|it| it.split_once(' '));
    let line = numbered.filter(|it| is_digits(it.0)).map_or(line, |it| it.1.trim_start());
    let Some((address, rest)) = line.split_once(' ').and_then(|it| Some((address(it.0)?, it.1)))
    else {
        return (Synthesizer::NO_LIBRARY, without_offset(line).into());
    };
    let with_file = rest.strip_suffix(')').and_then(|it| {
        let path = it
            .rfind(" (/")
            .or(it.rfind(" (["))
            .or(it.rfind(" (").filter(|_| without_offset(it) != it));
        Some((&it[..path?], without_offset(&it[path? + 2..])))
    });
    let (name, file) = with_file.unwrap_or((rest, Synthesizer::NO_LIBRARY));
    let name = match without_offset(without_quotes(name.trim())) {
        "" | "[unknown]" => format!("{address:#x}").into(),
        name => name.into(),
    };
    (if address >= KERNEL_START { Image::KERNEL } else { file }, name)
}

fn is_kernels(stack: &[Row]) -> bool {
    stack.last().is_some_and(|root| {
        KERNEL_ROOTS.iter().any(|it| root.text.starts_with(it))
            || parse(&root.text).0 == Image::KERNEL
    })
}

/// The frames of `rows`, leaf first. A script may print the kernel's stack before the process's or
/// after it, so the kernel's is recognised by its root.
pub fn of(rows: &[Row], synthesizer: &mut Synthesizer) -> Vec<Shared<Frame>> {
    let mut stacks: Vec<_> = rows.chunk_by(|_, next| !next.starts_stack).collect();
    if let [first, second] = stacks[..]
        && is_kernels(second)
        && !is_kernels(first)
    {
        stacks.reverse();
    }
    let frames = stacks.into_iter().flatten().map(|row| parse(&row.text));
    frames.map(|(library, name)| synthesizer.frame(library, &name)).collect()
}

#[test]
fn each_tools_spelling_of_a_frame_is_parsed() {
    const NONE: &str = Synthesizer::NO_LIBRARY;
    for (line, library, name) in [
        ("libc.so.1`read+0xa", "libc.so.1", "read"),
        ("unix`0xfffffffffb8001d6", "unix", "unix+0xfffffffffb8001d6"),
        ("a`operator+(int, int)+0x4", "a", "operator+(int, int)"),
        ("0x104d08831", NONE, "0x104d08831"),
        ("vfs_read+142", NONE, "vfs_read"),
        ("b'schedule'", NONE, "schedule"),
        ("ffffffff81785085 b'schedule'", Image::KERNEL, "schedule"),
        ("main+12@/src/a.c:3", NONE, "main"),
        ("facade decade(int)", NONE, "facade decade(int)"),
        ("401136 f(int)+4 (/bin/a (deleted))", "/bin/a (deleted)", "f(int)"),
        ("ffffffff81785085 schedule", Image::KERNEL, "schedule"),
        ("0x401136           run(void (*)(int))", NONE, "run(void (*)(int))"),
        ("#3  0x00007f0000001000 read+0x12 (libc.so.6+0x1000)", "libc.so.6", "read"),
        ("#4  0x0000000000001000 [unknown]", NONE, "0x1000"),
    ] {
        assert_eq!(parse(line), (library, name.into()));
    }
}

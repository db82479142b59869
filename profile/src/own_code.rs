//! Telling a program's own code from that of the system, its language and its dependencies.
//!
//! A profile does not say which is which, so this goes by the usual paths and names. It decides only
//! what is shown first, and what gets advice.

use std::borrow::Cow;

use ringtap_proto::{ArtPart, Frame, Image, ImageKind, Language, Stack};

const SYSTEM_DIRECTORIES: [&str; 10] = [
    "/usr/lib",
    "/lib/",
    "/lib32/",
    "/lib64/",
    "/usr/bin/",
    "/usr/sbin/",
    "/bin/",
    "/sbin/",
    "/system/",
    "/apex/",
];
/// The libraries of C and C++ and of language runtimes, wherever they are installed.
const SYSTEM_LIBRARIES: [&str; 16] = [
    "ld",
    "libc",
    "libm",
    "libpthread",
    "librt",
    "libgcc_s",
    "libgomp",
    "libomp",
    "libstdc++",
    "libc++",
    "libc++_shared",
    "libstd",
    "libjvm",
    "libpython3",
    "libnode",
    "libart",
];
/// Parts of the paths of standard libraries, and of what package managers install.
const SYSTEM_SOURCES: [&str; 12] = [
    "/usr/include/",
    "/include/c++/",
    "/sysroot/",
    "/lib/gcc/",
    "/lib/clang/",
    "/rustc/",
    "/rustlib/",
    "/.cargo/",
    "/pkg/mod/",
    "/go/src/",
    "/lib/python3",
    "/node_modules/",
];
/// How names start in the standard libraries of C, C++, Rust, Go and Java.
const SYSTEM_PREFIXES: [&str; 25] = [
    "__",
    "_IO_",
    "pthread_",
    "std::",
    "core::",
    "alloc::",
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "sync.",
    "time.",
    "os.",
    "io.",
    "bufio.",
    "net.",
    "net/",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "kotlin.",
    "android.",
    "com.android.",
    "libcore.",
];
/// The C library's functions that wait, as a static program has them.
const SYSTEM_CALLS: [&str; 20] = [
    "accept",
    "clock_nanosleep",
    "connect",
    "epoll_pwait",
    "epoll_wait",
    "fsync",
    "futex_wait",
    "nanosleep",
    "poll",
    "ppoll",
    "read",
    "recv",
    "select",
    "sem_wait",
    "sleep",
    "syscall",
    "usleep",
    "wait4",
    "waitpid",
    "write",
];

/// Whether a source file belongs to a compiler, a standard library or a dependency.
pub fn is_system_source(path: &str) -> bool {
    path.starts_with("node:")
        || path.starts_with("<frozen ")
        || SYSTEM_SOURCES.iter().any(|it| path.contains(it))
}

/// Whether `image` is a program or library that the user may well have built.
pub fn is_users(image: &Image) -> bool {
    image.kind == ImageKind::Elf
        && image.path.starts_with('/')
        && image.art_part().is_none()
        && !is_system_library(image)
        && !is_installed(image)
}

fn is_installed(image: &Image) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|it| image.path.starts_with(it))
}

/// An installed program is none: it is what the user is looking at. Android's `app_process` only
/// starts the apps.
fn is_system_library(image: &Image) -> bool {
    let name = image.file_name();
    let stem = name.split(['.', '-']).next().unwrap_or_default();
    image.kind == ImageKind::Kernel
        || matches!(name, "[vdso]" | "app_process32" | "app_process64")
        || name.contains(".so") && (SYSTEM_LIBRARIES.contains(&stem) || is_installed(image))
}

fn is_system_function(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&']);
    name.ends_with("@plt")
        || SYSTEM_CALLS.contains(&name)
        || SYSTEM_PREFIXES.iter().any(|it| name.starts_with(it))
}

/// The innermost function of `stack` that is the program's own: the index of its frame, and its
/// index among that frame's [names](Frame::names). A method or a script's function is preferred to
/// native code, which is then most likely its runtime. A framework's method comes last.
pub fn own_function(stack: &Stack) -> Option<(usize, usize)> {
    let frames = stack.frames.iter().enumerate().skip(stack.kernel_frames);
    let own = frames.clone().filter_map(|(index, frame)| Some((index, own_level(frame)?)));
    own.min_by_key(|&(index, _)| !is_managed(&stack.frames[index]))
        .or_else(|| Some((frames.clone().find(|it| is_managed(it.1))?.0, 0)))
}

/// Which of the frame's [names](Frame::names) is the innermost that is the program's own.
pub(crate) fn own_level(frame: &Frame) -> Option<usize> {
    let image = &frame.mapping.as_ref()?.image;
    let is_generated = image.kind == ImageKind::Generated || frame.language().is_some();
    let is_stub = is_generated && !is_managed(frame);
    if is_stub || is_system_library(image) {
        return None;
    }
    let is_in_system_file =
        |at: usize| frame.lines.get(at).is_some_and(|it| is_system_source(&it.file));
    // A script may well call a function of its own `read`, or `__init__`.
    let is_script = frame.language().is_some_and(|it| it != Language::Java);
    let is_own = |(at, name): &(usize, Cow<'_, str>)| {
        (is_script || !is_system_function(name)) && !is_in_system_file(*at)
    };
    Some(frame.names().enumerate().find(is_own)?.0)
}

/// Whether it is a method, or a script's function.
fn is_managed(frame: &Frame) -> bool {
    let part = frame.mapping.as_ref().and_then(|it| it.image.art_part());
    match frame.language() {
        Some(Language::Java) => frame.name().contains('.'), // HotSpot's stubs have no class
        Some(_) => true,
        None => part.is_some_and(|it| it != ArtPart::Runtime),
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Synthesizer;

    use super::*;

    /// Each frame is `PATH NAME`, leaf first.
    fn own(frames: &[&str]) -> Option<usize> {
        let mut synthesizer = Synthesizer::default();
        let frames = frames.iter().map(|it| it.split_once(' ').unwrap());
        let frames: Vec<_> = frames.map(|(path, name)| synthesizer.frame(path, name)).collect();
        own_function(&synthesizer.stack(&frames)).map(|it| it.0)
    }

    #[test]
    fn the_kernel_and_standard_libraries_are_passed_over() {
        let (kernel, libc) = ("[kernel.kallsyms] schedule", "/opt/libc.so.6 lll_lock");
        assert_eq!(own(&[kernel, libc, "/app std::mutex::lock()", "/app f", "/app g"]), Some(3));
        assert_eq!(own(&[kernel, "/app runtime.futex", "/app main.wait"]), Some(2));
        assert_eq!(own(&["/usr/lib/libpq.so.5 PQexec", "/usr/bin/psql main"]), Some(1));
        assert_eq!(own(&["/bin/python3 time_sleep", "[python] poll"]), Some(1));
        let finalizer = [kernel, libc, "[java] java.lang.Object.wait", "[java] call_stub"];
        assert_eq!(own(&finalizer), Some(2));
        let (queue, zygote) =
            ("/system/framework.vdex android.os.MessageQueue.next", "/system/app_process64 main");
        assert_eq!(own(&[kernel, libc, queue, zygote]), Some(2));
        assert_eq!(own(&[kernel, libc]), None);
    }
}

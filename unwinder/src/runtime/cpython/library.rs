//! What the file of an interpreter tells: its version, and where its state is.

use std::ops::Range;

use super::layout::{Layout, int};
use crate::address_space::Region;
use crate::elf::Elf;

const KNOWN: &str = "ringtap reads the releases of 3.10 to 3.14";
const PERF_OPTION: &str = "start it with -X perf, and it names its functions itself";

/// A process's mapping of libpython, or of a program that has the interpreter linked in.
pub struct Library(pub(crate) Region);

/// All that is needed to find the threads of one process.
#[derive(Clone, Copy)]
pub struct Interpreter {
    /// That of its version.
    pub layout: Layout,
    /// The address of the pointer to its first `PyInterpreterState`.
    pub first_link: u64,
}

impl Library {
    /// It is another if the process has loaded the library anew.
    pub fn id(&self) -> u64 {
        self.0.mapping.id()
    }

    /// An error says why its frames cannot be read, and what would help.
    pub fn interpreter(&self) -> Result<Interpreter, String> {
        let elf = self.0.module.elf().ok_or("its interpreter has been overwritten; restart it")?;
        let layout = layout_of(elf)?;
        let runtime = self.0.exported_symbol("_PyRuntime").ok_or_else(|| {
            format!(
                "{} does not export _PyRuntime; link it with -rdynamic",
                self.0.module.image.path
            )
        })?;
        Ok(Interpreter {
            layout,
            first_link: runtime.wrapping_add(layout.runtime_interpreters.into()),
        })
    }

    /// The addresses of the interpreter loop, without those that the compiler has set aside as cold.
    pub(super) fn interpreter_loop(&self) -> Option<Range<u64>> {
        let start = self.0.exported_symbol("_PyEval_EvalFrameDefault")?;
        let range = self.0.module.fde_range(self.0.mapping.image_address(start))?;
        Some(start..start.saturating_add(range.end.saturating_sub(range.start)))
    }
}

fn layout_of(elf: &Elf) -> Result<Layout, String> {
    if elf.address_size != 8 {
        return Err("its Python is 32-bit; run it with a 64-bit build".to_owned());
    }
    let data = |name| elf.bytes_at(elf.exported_symbol(name)?);
    // `Py_Version` came with 3.11, and `PyIter_Send` with 3.10.
    let version = data("Py_Version").and_then(|it| int(it, 0));
    let version = version.or_else(|| elf.exports("PyIter_Send").then_some(0x030a_00f0));
    let is_free_threaded = elf.exports("_Py_MergeZeroLocalRefcount");
    let layout = layout_of_version(version, is_free_threaded)?;
    Ok(data("_PyRuntime").and_then(|it| layout.with_debug_offsets(it)).unwrap_or(layout))
}

/// `version` is `PY_VERSION_HEX`.
pub(super) fn layout_of_version(
    version: Option<i32>,
    is_free_threaded: bool,
) -> Result<Layout, String> {
    const RELEASE_CANDIDATE: u8 = 0xc0;
    let Some([major, minor, _, level]) = version.map(i32::to_be_bytes) else {
        return Err(format!(
            "its Python is older than 3.10, and {KNOWN}; run it with one of those"
        ));
    };
    match Layout::of(minor).filter(|_| major == 3) {
        _ if is_free_threaded => Err(format!(
            "its Python {major}.{minor} is free-threaded, and ringtap reads only builds with the GIL; {PERF_OPTION}"
        )),
        None => Err(format!("it runs Python {major}.{minor}, and {KNOWN}; {PERF_OPTION}")),
        Some(_) if level < RELEASE_CANDIDATE => Err(format!(
            "it runs an alpha or beta of Python {major}.{minor}, and {KNOWN}; run it with one of those"
        )),
        Some(layout) => Ok(layout),
    }
}

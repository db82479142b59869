//! Where each version keeps the fields that are read. They are the same on x86-64 and arm64.
//!
//! `tests/workloads/python/offsets.c` prints them from the headers, under the same names.

/// Offsets in bytes, each named after its structure and its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// `_PyRuntimeState.interpreters.head`
    pub runtime_interpreters: u16,
    /// `PyInterpreterState.next`
    pub interpreter_next: u16,
    /// `PyInterpreterState.threads.head`
    pub interpreter_threads: u16,
    /// `PyThreadState.next`
    pub thread_next: u16,
    /// `PyThreadState.thread_id`, which lies after the other fields that are read.
    pub thread_id: u16,
    /// The innermost frame, unless the `_PyCFrame` has it.
    pub thread_frame: Option<u16>,
    /// Until 3.12, each call of the interpreter loop has a `_PyCFrame` on the C stack.
    pub thread_cframe: Option<u16>,
    /// `_PyCFrame.current_frame`
    pub cframe_frame: Option<u16>,
    /// `_PyCFrame.previous`
    pub cframe_previous: Option<u16>,
    /// The caller's frame.
    pub frame_previous: u16,
    /// The code object. From 3.14, the low bits are a tag.
    pub frame_code: u16,
    /// The address of the current instruction or, in 3.10, its index.
    pub frame_instruction: u16,
    /// From 3.12, each call of the interpreter loop has an entry frame on the C stack, whose owner
    /// is at least [`Self::ENTRY_OWNER`].
    pub frame_owner: Option<u16>,
    /// `co_firstlineno`
    pub code_first_line: u16,
    /// `co_version`
    pub code_version: Option<u16>,
    /// `co_filename`
    pub code_file: u16,
    /// `co_name`
    pub code_name: u16,
    /// `co_qualname`
    pub code_qualified_name: Option<u16>,
    /// `co_linetable`
    pub code_lines: u16,
    /// `_co_firsttraceable`
    pub code_first_traceable: Option<u16>,
    /// `co_code_adaptive`
    pub code_bytecode: Option<u16>,
    /// Where the characters of a string start, if they are all ASCII.
    pub ascii_text: u16,
    /// Where they start otherwise.
    pub other_text: u16,
}

const PYTHON_3_10: Layout = Layout {
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: Some(24),
    thread_cframe: Some(48),
    cframe_frame: None,
    cframe_previous: Some(8),
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: None,
    code_first_line: 40,
    code_version: None,
    code_file: 104,
    code_name: 112,
    code_qualified_name: None,
    code_lines: 120,
    code_first_traceable: None,
    code_bytecode: None,
    ascii_text: 48,
    other_text: 72,
};

const PYTHON_3_11: Layout = Layout {
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: None,
    thread_cframe: Some(56),
    cframe_frame: Some(8),
    cframe_previous: Some(16),
    frame_previous: 48,
    frame_instruction: 56,
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    code_qualified_name: Some(128),
    code_lines: 136,
    code_first_traceable: Some(168),
    code_bytecode: Some(184),
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: Some(0),
    cframe_previous: Some(8),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_first_line: 68,
    code_version: Some(92),
    code_first_traceable: Some(176),
    code_bytecode: Some(192),
    ascii_text: 40,
    other_text: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout {
    runtime_interpreters: 632,
    interpreter_next: 7264,
    interpreter_threads: 7344,
    thread_id: 152,
    thread_frame: Some(72),
    thread_cframe: None,
    cframe_frame: None,
    cframe_previous: None,
    code_first_traceable: Some(184),
    code_bytecode: Some(200),
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout = Layout {
    runtime_interpreters: 808,
    interpreter_next: 7272,
    frame_owner: Some(74),
    code_first_traceable: Some(192),
    code_bytecode: Some(208),
    ..PYTHON_3_13
};

impl Layout {
    /// The length of a string, of bytes, or of a code object's instructions.
    pub const LENGTH: u16 = 16;
    /// The hash of a string.
    pub const STRING_HASH: u16 = 24;
    /// Bits 2 to 4 are the size of a character. Bit 5 says that the characters follow the object,
    /// and bit 6 that they are ASCII.
    pub const STRING_STATE: u16 = 32;
    /// `PyBytesObject.ob_sval`
    pub const BYTES_DATA: u16 = 32;
    /// `FRAME_OWNED_BY_CSTACK` or, from 3.14, `FRAME_OWNED_BY_INTERPRETER`.
    pub const ENTRY_OWNER: u8 = 3;

    /// That of Python 3.`minor`, with the GIL.
    pub fn of(minor: u8) -> Option<Self> {
        let all = [PYTHON_3_10, PYTHON_3_11, PYTHON_3_12, PYTHON_3_13, PYTHON_3_14];
        all.get(usize::from(minor.checked_sub(10)?)).copied()
    }

    /// Corrects the offsets in the two large structures, which a bug-fix release may change. From
    /// 3.13, `_PyRuntime` starts with `_Py_DebugOffsets`, which has them.
    pub(super) fn with_debug_offsets(self, runtime: &[u8]) -> Option<Self> {
        let offset = |at| u16::try_from(word(runtime, at)?).ok();
        runtime.starts_with(b"xdebugpy").then_some(Self {
            runtime_interpreters: offset(40)?,
            interpreter_next: offset(64)?,
            interpreter_threads: offset(72)?,
            ..self
        })
    }

    /// How much of a thread state is read.
    pub fn thread_size(&self) -> u16 {
        self.thread_id + 8
    }

    /// How much of a frame is read.
    pub fn frame_size(&self) -> u16 {
        (self.frame_owner.unwrap_or(self.frame_instruction) & !7) + 8
    }

    /// How much of a code object is read.
    pub fn code_size(&self) -> u16 {
        self.code_first_traceable.unwrap_or(self.code_lines) + 8
    }

    /// The field of a code object that frames are named after.
    pub fn code_shown_name(&self) -> u16 {
        self.code_qualified_name.unwrap_or(self.code_name)
    }

    /// The words that tell a code object from an earlier one at its address. Without a version among
    /// them, the hash of its name must count too: its strings may have taken the same places as well.
    pub fn code_identity(&self) -> impl Iterator<Item = u16> {
        let Self { code_first_line, code_file, code_lines, code_version, .. } = *self;
        let fields = [Self::LENGTH, code_first_line, code_file, self.code_shown_name(), code_lines];
        fields.into_iter().chain(code_version).map(|offset| offset & !7)
    }
}

/// The 64 bits at `offset` in a copy of an object.
pub fn word(object: &[u8], offset: u16) -> Option<u64> {
    Some(u64::from_le_bytes(*object.get(offset.into()..)?.first_chunk()?))
}

/// The `int` at `offset` in a copy of an object.
pub fn int(object: &[u8], offset: u16) -> Option<i32> {
    Some(i32::from_le_bytes(*object.get(offset.into()..)?.first_chunk()?))
}

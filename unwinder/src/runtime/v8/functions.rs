//! The name and the script of a function, from its `SharedFunctionInfo`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use memchr::memchr_iter;
use ringtap_proto::{Language, Shared};

use super::heap::{Heap, Object, Pointer, smi};
use super::strings::Units;
use crate::runtime::SourceFunction;

const DEBUG_INFO_SCRIPT: usize = 24;
const SCRIPT_SOURCE: usize = 8;
const SCRIPT_NAME: usize = 16;
const SCRIPT_LINE_OFFSET: usize = 24;
const SCRIPT_COLUMN_OFFSET: usize = 32;
const SCRIPT_ID: usize = 64;
const SCOPE_INFO_LOCAL_COUNT: usize = 24;
/// Since Node 23, a scope's start comes before its locals, and not after its names.
const SCOPE_INFO_START: usize = 32;
/// From this many locals on, one table stands for all their names.
const LOCALS_IN_TABLE: u64 = 75;

/// Only this much of a script is searched for line breaks.
const MAX_SOURCE_LENGTH: u32 = 64 << 20;
/// Past this many functions, or lines of their scripts, all are forgotten.
const MAX_FUNCTIONS: usize = 20_000;
const MAX_LINES: usize = 1 << 20;

/// A script's address, and its id. The id tells it from an earlier script at that address.
type ScriptKey = (Pointer, u32);

/// Those of one process.
#[derive(Default)]
pub struct Functions {
    /// By script, `ScopeInfo` and position. Compaction can move one `ScopeInfo` to where another was.
    functions: HashMap<(ScriptKey, Pointer, u32), Shared<SourceFunction>>,
    files: HashMap<ScriptKey, Arc<str>>,
    /// Where each line of a script ends, and then the last one. V8 has that only now and then.
    line_ends: HashMap<ScriptKey, Vec<u32>>,
    lines: usize,
}

/// A frame that is no function of the program's. It has the name that V8's own profiler would give it.
pub fn without_script(name: &str) -> Shared<SourceFunction> {
    let (language, name) = (Language::JavaScript, name.to_owned());
    Shared::new(SourceFunction { language, name, file: "".into() })
}

impl Functions {
    /// `None` unless `shared` has been compiled from a script.
    pub fn get(&mut self, heap: &mut Heap, shared: &Object) -> Option<Shared<SourceFunction>> {
        let script = script_of(heap, shared)?;
        let key = (script.pointer, script.smi(SCRIPT_ID)?);
        let scope_info = shared.field(heap.layout.shared_name_or_scope_info)?;
        let ([own, inferred], start) = names_and_start(heap, scope_info)?;
        if let Some(known) = self.functions.get(&(key, scope_info, start)) {
            return Some(known.clone());
        }
        if self.functions.len().max(self.files.len()) >= MAX_FUNCTIONS || self.lines >= MAX_LINES {
            *self = Self::default();
        }
        let file = self.file(heap, key, &script)?;
        let mut name = heap.text_or_empty(own)?;
        if name.is_empty() {
            name = heap.text_or_empty(inferred)?;
        }
        if name.is_empty() {
            let base = file.rsplit('/').next().filter(|it| !it.is_empty()).unwrap_or("eval");
            name = match self.line_and_column(heap, key, &script, start) {
                Some((line, column)) => format!("(anonymous {base}:{line}:{column})"),
                None => format!("(anonymous {base}@{start})"),
            };
        }
        let function = Shared::new(SourceFunction { language: Language::JavaScript, name, file });
        self.functions.insert((key, scope_info, start), function.clone());
        Some(function)
    }

    /// Keeps only the functions with these `ids`, and their scripts.
    pub fn retain(&mut self, ids: &HashSet<u64>) {
        self.functions.retain(|_, function| ids.contains(&function.id()));
        let scripts: HashSet<_> = self.functions.keys().map(|key| key.0).collect();
        self.files.retain(|script, _| scripts.contains(script));
        self.line_ends.retain(|script, _| scripts.contains(script));
        self.lines = self.line_ends.values().map(Vec::len).sum();
    }

    /// Empty for code from `eval` and the like.
    fn file(&mut self, heap: &mut Heap, key: ScriptKey, script: &Object) -> Option<Arc<str>> {
        if let Some(known) = self.files.get(&key) {
            return Some(Arc::clone(known));
        }
        let name = heap.text_or_empty(script.word(SCRIPT_NAME)?)?;
        let file = Arc::from(name.strip_prefix("file://").unwrap_or(&name));
        self.files.insert(key, Arc::clone(&file));
        Some(file)
    }

    /// Both count from 1, as in a stack trace.
    fn line_and_column(
        &mut self,
        heap: &mut Heap,
        key: ScriptKey,
        script: &Object,
        position: u32,
    ) -> Option<(i64, i64)> {
        let ends = self.line_ends.entry(key).or_insert_with(|| {
            let ends = line_ends(heap, script).unwrap_or_default();
            self.lines += ends.len();
            ends
        });
        let line =
            Some(ends.partition_point(|&end| end < position)).filter(|&it| it < ends.len())?;
        let offset = |field| Some(script.word(field)? as i64 >> 32);
        let line_start = match line.checked_sub(1) {
            Some(previous) => i64::from(ends[previous]) + 1,
            None => -offset(SCRIPT_COLUMN_OFFSET)?,
        };
        Some((line as i64 + offset(SCRIPT_LINE_OFFSET)? + 1, i64::from(position) - line_start + 1))
    }
}

fn script_of(heap: &mut Heap, shared: &Object) -> Option<Object> {
    let types = heap.layout.types;
    let mut script = heap.object(shared.field(heap.layout.shared_script)?)?;
    if script.instance_type == types.debug_info {
        script = heap.object(script.field(DEBUG_INFO_SCRIPT)?)?;
    }
    (script.instance_type == types.script).then_some(script)
}

fn line_ends(heap: &mut Heap, script: &Object) -> Option<Vec<u32>> {
    let (mut ends, mut position) = (Vec::new(), 0);
    let source = heap.object(script.field(SCRIPT_SOURCE)?)?;
    heap.visit_units(&source, MAX_SOURCE_LENGTH, |units| {
        let room = MAX_LINES / 2 - ends.len();
        let at = |index| position + index as u32;
        match units {
            Units::OneByte(it) => ends.extend(memchr_iter(b'\n', it).map(at).take(room)),
            Units::TwoByte(it) => {
                let breaks = it.iter().enumerate().filter(|it| it.1 == b"\n\0");
                ends.extend(breaks.map(|it| at(it.0)).take(room));
            }
        }
        position += units.len() as u32;
    })?;
    ends.extend((ends.len() < MAX_LINES / 2).then_some(position));
    Some(ends)
}

/// The fields for the function's own name and the one that V8 has inferred, and its position in its
/// script.
///
/// After the locals come the name and a small integer. The scope of a function, unlike that of a
/// whole script, then has the inferred name.
fn names_and_start(heap: &mut Heap, scope_info: Pointer) -> Option<([u64; 2], u32)> {
    let scope_info = heap.object_of_type(scope_info, heap.layout.types.scope_info)?;
    let first_local = heap.layout.scope_info_first_local;
    let locals = u64::from(scope_info.smi(SCOPE_INFO_LOCAL_COUNT)?);
    let local_words = locals + if locals < LOCALS_IN_TABLE { locals } else { 1 };
    let address = scope_info.pointer.address() + first_local as u64 + 8 * local_words;
    let names = heap.bytes_near(&scope_info, address, 24)?;
    let [own, inferred] = [0, 2].map(|at| u64::from_le_bytes(names.as_chunks().0[at]));
    let start = match first_local > SCOPE_INFO_START {
        true => scope_info.smi(SCOPE_INFO_START)?,
        false => smi(inferred).or_else(|| smi(heap.memory.u64(address + 24)?))?,
    };
    Some(([own, inferred], start))
}

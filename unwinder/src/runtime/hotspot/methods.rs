//! The names, source files and lines of methods.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{Language, Shared};

use super::cache::Cached;
use super::compressed::Stream;
use super::layout::SourceFileIndex;
use super::target::Target;
use crate::runtime::SourceFunction;
use crate::symbols::java::source_path;

/// Once they take about this many bytes, all are forgotten.
const MAX_SIZE: usize = 16 << 20;
const ENTRY_SIZE: usize = 256;
/// A longer name is cut short, and a longer table of lines is left out.
const MAX_NAME: u64 = 1024;
const MAX_TABLES: u64 = 32 << 10;

/// How long the JVM is expected to go on unloading classes, once it has been seen to.
const UNLOADING_NS: u64 = 5_000_000_000;

/// A flag of a `ConstMethod`.
const HAS_LINE_TABLE: u64 = 1;
/// In a table of lines, this byte says that the next two integers hold the steps.
const LONG_STEP: u8 = 0xff;

pub struct Method {
    pub function: Shared<SourceFunction>,
    /// Their addresses. A native method has none.
    pub bytecodes: Range<u64>,
    /// The index of the bytecode at which each line starts, in order, and that line.
    lines: Box<[(u32, u32)]>,
    const_method: u64,
    class: Arc<Cached<Class>>,
}

impl Method {
    /// The line of the bytecode with this index, or 0.
    pub fn line(&self, index: u32) -> u32 {
        self.lines[..self.lines.partition_point(|it| it.0 <= index)].last().map_or(0, |it| it.1)
    }
}

struct Class {
    name: String,
    file: Arc<str>,
    /// The addresses of its constant pool and of its name.
    pool: u64,
    name_symbol: u64,
}

#[derive(Default)]
pub struct Methods {
    methods: HashMap<u64, Arc<Cached<Method>>>,
    /// By constant pool.
    classes: HashMap<u64, Arc<Cached<Class>>>,
    size: usize,
    /// Until then, classes count as short-lived, because one has been seen to take another's place.
    short_lived_until: u64,
}

impl Methods {
    /// The `Method` at `address`.
    pub fn get(&mut self, target: &Target, address: u64) -> Option<Arc<Cached<Method>>> {
        if let Some(known) = self.methods.get(&address).filter(|it| it.is_fresh(target)) {
            return Some(Arc::clone(known));
        }
        if self.size >= MAX_SIZE {
            *self = Self::default();
        }
        let (layout, known) = (&target.layout.method, self.methods.get(&address).cloned());
        let const_method = target.read(layout.const_method, address);
        let header = const_method.and_then(|it| target.bytes_at(it, layout.const_method_size));
        let class = header.as_ref().and_then(|it| self.class(target, layout.constants.of(it)?));
        // A class of the same shape has its methods at the same addresses.
        let is_unchanged = |method: &Method| {
            let has_class = class.as_ref().is_some_and(|it| Arc::ptr_eq(it, &method.class));
            Some(const_method? == method.const_method && has_class)
        };
        let method = Cached::refresh(known.as_ref(), target, is_unchanged, || {
            let method = read_method(target, const_method?, &header?, class.clone()?)?;
            self.size += ENTRY_SIZE + method.function.name.len() + size_of_val(&*method.lines);
            let sure_from = method.class.sure_from;
            Some((method, sure_from))
        })?;
        if known.is_some_and(|it| !Arc::ptr_eq(&it, &method)) {
            self.short_lived_until = target.time.saturating_add(UNLOADING_NS);
        }
        self.methods.insert(address, Arc::clone(&method));
        Some(method)
    }

    fn class(&mut self, target: &Target, pool: u64) -> Option<Arc<Cached<Class>>> {
        let layout = &target.layout.method;
        let is_unchanged = |class: &Class| {
            let holder = target.read(layout.pool_holder, pool)?;
            Some(target.read(layout.class_name, holder) == Some(class.name_symbol))
        };
        let class = Cached::refresh(self.classes.get(&pool), target, is_unchanged, || {
            let class = read_class(target, pool)?;
            self.size += ENTRY_SIZE + class.name.len() + class.file.len();
            // A short-lived class may have come since the sample, in place of one that was never seen.
            let is_short_lived = target.time < self.short_lived_until;
            Some((class, if is_short_lived { target.memory.inspector.now() } else { 0 }))
        })?;
        self.classes.insert(pool, Arc::clone(&class));
        Some(class)
    }
}

fn read_class(target: &Target, pool: u64) -> Option<Class> {
    let layout = &target.layout.method;
    let header = target.bytes_at(pool, layout.constant_pool_size)?;
    let holder = layout.pool_holder.of(&header)?;
    let name_symbol = target.read(layout.class_name, holder)?;
    let name = class_name(&symbol(target, name_symbol)?);
    let file_index = match layout.source_file {
        SourceFileIndex::InClass(field) => target.read(field, holder),
        SourceFileIndex::InPool(field) => field.of(&header),
    };
    let file = file_index.and_then(|index| constant(target, pool, index));
    let file = file.map_or(String::new(), |file| source_path(&name, &file));
    Some(Class { name, file: file.into(), pool, name_symbol })
}

/// The name of a hidden class, such as a lambda's, ends in an address that differs in each run.
fn class_name(internal_name: &str) -> String {
    let is_address = |text: &str| text.len() >= 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
    let hidden = internal_name.rsplit_once("+0x").filter(|it| is_address(it.1));
    hidden.map_or(internal_name, |it| it.0).replace('/', ".")
}

/// `header` is what is at `const_method`.
fn read_method(
    target: &Target,
    const_method: u64,
    header: &[u8],
    class: Arc<Cached<Class>>,
) -> Option<Method> {
    let layout = &target.layout.method;
    let name = constant(target, class.pool, layout.name_index.of(header)?)?;
    let start = const_method.checked_add(layout.const_method_size)?;
    let bytecodes = start..start.checked_add(layout.code_size.of(header)?)?;
    let end = const_method.checked_add(layout.size_in_words.of(header)?.checked_mul(8)?)?;
    let tables_size = end.checked_sub(bytecodes.end)?.min(MAX_TABLES);
    let lines = match layout.flags.of(header)? & HAS_LINE_TABLE {
        0 => None,
        _ => lines(Stream::new(&target.bytes_at(bytecodes.end, tables_size)?, target.release)),
    };
    let (name, file) = (format!("{}.{name}", class.name), Arc::clone(&class.file));
    let function = Shared::new(SourceFunction { language: Language::Java, name, file });
    Some(Method { function, bytecodes, lines: lines.unwrap_or_default(), const_method, class })
}

/// Each entry is a step from the one before. Most fit into one byte.
fn lines(mut table: Stream<'_>) -> Option<Box<[(u32, u32)]>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let steps = match table.byte()? {
            0 => break,
            LONG_STEP => (table.signed()?, table.signed()?),
            byte => ((byte >> 3).into(), (byte & 7).into()),
        };
        (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
        lines.push((index, line));
    }
    lines.sort_by_key(|it| it.0);
    lines.dedup_by_key(|it| it.0);
    Some(lines.into())
}

/// The text with this index in a constant pool. Index 0 stands for none.
fn constant(target: &Target, pool: u64, index: u64) -> Option<String> {
    let index = u16::try_from(index).ok().filter(|&it| it != 0)?;
    let offset = target.layout.method.constant_pool_size + 8 * u64::from(index);
    symbol(target, target.memory.u64(pool.checked_add(offset)?)?)
}

/// Freed memory seldom passes for a name.
fn symbol(target: &Target, address: u64) -> Option<String> {
    let layout = &target.layout.method;
    let length = target.read(layout.symbol_length, address)?.min(MAX_NAME);
    let bytes = target.bytes_at(address.checked_add(layout.symbol_body)?, length)?;
    let is_name = !bytes.is_empty() && !bytes.iter().any(u8::is_ascii_control);
    is_name.then(|| modified_utf8(&bytes))
}

/// Java's form of UTF-8 encodes each unit of UTF-16 by itself.
fn modified_utf8(bytes: &[u8]) -> String {
    let units = bytes.chunk_by(|_, next| next & 0xc0 == 0x80).map(|unit| {
        let first = u16::from(unit[0] & 0x7f >> unit[0].leading_ones().min(7));
        unit[1..].iter().fold(first, |bits, byte| bits << 6 | u16::from(byte & 0x3f))
    });
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_in_the_source_and_the_same_in_each_run() {
        assert_eq!(class_name("a/B$$Lambda+0x00007f1c4c000a00"), "a.B$$Lambda");
        assert_eq!(class_name("a/B$C+0x1"), "a.B$C+0x1");
        assert_eq!(modified_utf8(b"g\xc3\xb6\xe2\x82\xac\xed\xa0\x81\xed\xb0\x80"), "gö€\u{10400}");
    }

    #[test]
    fn lines_have_short_and_long_steps_in_both_encodings() {
        // To line 200 at index 0, by 3 bytecodes and 1 line, and by 40 and -2.
        let old = [0xff, 0, 208, 3, 3 << 3 | 1, 0xff, 80, 3, 0];
        let new = [0xff, 1, 209, 4, 3 << 3 | 1, 0xff, 81, 4, 0];
        for (table, release) in [(old, 19), (new, 20)] {
            let lines = lines(Stream::new(&table, release)).unwrap();
            assert_eq!(*lines, [(0, 200), (3, 201), (43, 199)]);
        }
    }
}

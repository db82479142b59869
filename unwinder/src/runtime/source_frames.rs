//! The frames of Java, Python and JavaScript functions.
//!
//! A stack is a list of addresses, so each line of each such function gets an address of its own,
//! above all that a process maps. An address is never given out again, so it always has one name.

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{Frame, Function, Image, Language, Line, Shared};

/// The addresses lie between this and twice as much, so JavaScript's numbers hold them exactly.
const FIRST_ADDRESS: u64 = 1 << 52;
/// How many addresses a symbol has. A function with more lines has several symbols. Other readers
/// keep only 32 bits of an offset, so the symbols must be small.
const SYMBOL_SIZE: u64 = 64;
/// Past this many lines, all are forgotten.
const MAX_LINES: usize = 100_000;

/// A function as its runtime describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFunction {
    pub language: Language,
    pub name: String,
    /// Empty if it is not known.
    pub file: Arc<str>,
}

struct Symbol {
    source: Shared<SourceFunction>,
    function: Shared<Function>,
    /// The line at each of its addresses that is in use.
    lines: Vec<u32>,
}

/// Those of all processes.
#[derive(Default)]
pub struct SourceFrames {
    symbols: Vec<Symbol>,
    /// How many symbols have been forgotten. The addresses of the others follow theirs.
    forgotten: u64,
    /// The address for a function's id and a line.
    addresses: HashMap<(u64, u32), u64>,
    /// The indexes of each function's symbols. Two processes have equal functions under two ids.
    by_function: HashMap<SourceFunction, Vec<usize>>,
    images: HashMap<Language, Shared<Image>>,
}

impl SourceFrames {
    /// Call it between two stacks: earlier addresses may have no frame after it.
    pub fn make_room(&mut self) {
        if self.addresses.len() >= MAX_LINES {
            self.forgotten += self.symbols.len() as u64;
            (self.symbols, self.addresses, self.by_function) = Default::default();
        }
    }

    /// `line` is 0 if it is not known.
    pub fn address(&mut self, function: &Shared<SourceFunction>, line: u32) -> u64 {
        let key = (function.id(), line);
        self.addresses.get(&key).copied().unwrap_or_else(|| {
            let address = self.find_or_add(function, line);
            self.addresses.insert(key, address);
            address
        })
    }

    fn find_or_add(&mut self, source: &Shared<SourceFunction>, line: u32) -> u64 {
        let indexes = self.by_function.entry(SourceFunction::clone(source)).or_default();
        for &index in &*indexes {
            let Symbol { function, lines, .. } = &mut self.symbols[index];
            let offset = lines.iter().position(|&it| it == line).unwrap_or(lines.len());
            if offset < SYMBOL_SIZE as usize {
                lines.extend((offset == lines.len()).then_some(line));
                return function.start + offset as u64;
            }
        }
        let start = FIRST_ADDRESS + (self.forgotten + self.symbols.len() as u64) * SYMBOL_SIZE;
        let function =
            Shared::new(Function { name: source.name.clone(), start, size: SYMBOL_SIZE });
        indexes.push(self.symbols.len());
        self.symbols.push(Symbol { source: source.clone(), function, lines: vec![line] });
        self.images.entry(source.language).or_insert_with(|| Shared::new(source.language.image()));
        start
    }

    fn symbol(&self, address: u64) -> Option<&Symbol> {
        let number = address.checked_sub(FIRST_ADDRESS)? / SYMBOL_SIZE;
        self.symbols.get(usize::try_from(number.checked_sub(self.forgotten)?).ok()?)
    }

    /// Whether `address` is among those that [`Self::address`] gives.
    pub fn contains(&self, address: u64) -> bool {
        self.symbol(address).is_some()
    }

    pub fn frame(&self, address: u64) -> Option<Frame> {
        let Symbol { source, function, lines } = self.symbol(address)?;
        let number = *lines.get((address - function.start) as usize)?;
        let line = (!source.file.is_empty()).then(|| Line {
            function: source.name.as_str().into(),
            file: Arc::clone(&source.file),
            number,
        });
        let image = self.images.get(&source.language)?.clone();
        let frame = Frame::generated(address, image, Some(function.clone()));
        Some(Frame { lines: line.into_iter().collect(), ..frame })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(name: &str, file: &str) -> Shared<SourceFunction> {
        let (language, name) = (Language::Python, name.to_owned());
        Shared::new(SourceFunction { language, name, file: file.into() })
    }

    #[test]
    fn equal_functions_share_their_addresses_and_namesakes_do_not() {
        let mut frames = SourceFrames::default();
        let [first, same, other] =
            ["a.py", "a.py", "b.py"].map(|file| frames.address(&function("f", file), 7));
        assert_eq!(first, same);
        for (address, file) in [(first, "a.py"), (other, "b.py")] {
            let frame = frames.frame(address).unwrap();
            assert_eq!((&*frame.name(), frame.language()), ("f", Some(Language::Python)));
            assert_eq!((&*frame.lines[0].file, frame.lines[0].number), (file, 7));
        }
    }

    #[test]
    fn every_line_of_a_long_function_is_kept() {
        let (mut frames, long) = (SourceFrames::default(), function("long", "a.py"));
        for line in (0..200).chain(0..200) {
            let address = frames.address(&long, line);
            assert_eq!(frames.frame(address).unwrap().lines[0].number, line);
        }
    }

    #[test]
    fn a_forgotten_address_is_not_given_out_again() {
        let mut frames = SourceFrames::default();
        let old = frames.address(&function("old", ""), 0);
        (0..MAX_LINES).for_each(|_| _ = frames.address(&function("same", ""), 0));
        frames.make_room();
        let new = frames.address(&function("new", ""), u32::MAX);
        assert!(new > old && frames.frame(old).is_none());
        assert_eq!(frames.frame(new).unwrap().name(), "new");
    }
}

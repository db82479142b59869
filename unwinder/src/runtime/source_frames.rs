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
/// Past this many lines or symbols, all are forgotten.
const MAX_LINES: usize = 100_000;
/// Up to this many symbols, each is kept for the next process that has its function.
const FEW_SYMBOLS: usize = 2000;

/// A function as its runtime describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFunction {
    pub language: Language,
    pub name: String,
    /// Empty if it is not known.
    pub file: Arc<str>,
}

struct Symbol {
    language: Language,
    file: Arc<str>,
    function: Shared<Function>,
    /// The line at each of its addresses that is in use.
    lines: Vec<u32>,
}

/// Those of all processes.
#[derive(Default)]
pub struct SourceFrames {
    /// By their first addresses.
    symbols: HashMap<u64, Symbol>,
    /// How many have been made.
    count: u64,
    /// The address for a function's id and a line.
    addresses: HashMap<(u64, u32), u64>,
    /// Two processes have equal functions under two ids. For each function, this has the one that was
    /// met last, and where its symbols start.
    by_function: HashMap<SourceFunction, (Shared<SourceFunction>, Vec<u64>)>,
    images: HashMap<Language, Shared<Image>>,
}

impl SourceFrames {
    /// Call it between two stacks: earlier addresses may have no frame after it.
    pub fn make_room(&mut self) {
        if self.addresses.len().max(self.symbols.len()) >= MAX_LINES {
            (self.symbols, self.addresses, self.by_function) = Default::default();
        }
    }

    /// Drops each function that its runtime has dropped, unless a frame or a writer holds a symbol of it.
    pub fn forget_unused(&mut self) {
        if self.symbols.len() > FEW_SYMBOLS {
            self.by_function.retain(|_, (source, starts)| {
                let is_held =
                    |start| self.symbols.get(start).is_some_and(|it| !it.function.is_unique());
                let is_used = !source.is_unique() || starts.iter().any(is_held);
                if !is_used {
                    starts.iter().for_each(|start| _ = self.symbols.remove(start));
                }
                is_used
            });
        }
        // Most are by ids of processes that have exited. The others are found again.
        self.addresses.clear();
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
        let entry = self.by_function.entry(SourceFunction::clone(source));
        let (latest, starts) = entry.or_insert_with(|| (source.clone(), Vec::new()));
        *latest = source.clone();
        for start in &*starts {
            let Some(Symbol { function, lines, .. }) = self.symbols.get_mut(start) else {
                continue;
            };
            let offset = lines.iter().position(|&it| it == line).unwrap_or(lines.len());
            if offset < SYMBOL_SIZE as usize {
                lines.extend((offset == lines.len()).then_some(line));
                return function.start + offset as u64;
            }
        }
        let start = FIRST_ADDRESS + self.count * SYMBOL_SIZE;
        self.count += 1;
        let function =
            Shared::new(Function { name: source.name.clone(), start, size: SYMBOL_SIZE });
        starts.push(start);
        let (language, file) = (source.language, Arc::clone(&source.file));
        self.symbols.insert(start, Symbol { language, file, function, lines: vec![line] });
        self.images.entry(source.language).or_insert_with(|| Shared::new(source.language.image()));
        start
    }

    fn symbol(&self, address: u64) -> Option<&Symbol> {
        (address >= FIRST_ADDRESS).then(|| self.symbols.get(&(address - address % SYMBOL_SIZE)))?
    }

    /// Whether `address` is among those that [`Self::address`] gives.
    pub fn contains(&self, address: u64) -> bool {
        self.symbol(address).is_some()
    }

    pub fn frame(&self, address: u64) -> Option<Frame> {
        let Symbol { language, file, function, lines } = self.symbol(address)?;
        let number = *lines.get((address - function.start) as usize)?;
        let line = (!file.is_empty()).then(|| Line {
            function: function.name.as_str().into(),
            file: Arc::clone(file),
            number,
        });
        let image = self.images.get(language)?.clone();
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
    fn only_functions_that_nothing_holds_are_forgotten() {
        let (mut frames, living) = (SourceFrames::default(), function("living", ""));
        frames.address(&function("living", ""), 1);
        let known = frames.address(&living, 1);
        let written = frames.address(&function("written", ""), 1);
        let _frame = frames.frame(written);
        (0..200).for_each(|line| _ = frames.address(&function("long", ""), line));
        for number in 0..FEW_SYMBOLS {
            frames.address(&function(&number.to_string(), ""), 1);
        }
        frames.forget_unused();
        assert_eq!((frames.symbols.len(), frames.by_function.len()), (2, 2));
        assert_eq!(frames.address(&living, 1), known);
        assert_eq!(frames.address(&function("written", ""), 1), written);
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

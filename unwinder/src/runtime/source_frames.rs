//! The frames of Java, Python and JavaScript functions.
//!
//! A stack is a list of addresses, so each line of each such function gets an address of its own,
//! above all that a process maps. An address is never given out again, so it always has one name.

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{Frame, Function, Image, Language, Line, Shared};

/// The addresses lie between this and twice as much, so JavaScript's numbers hold them exactly.
const FIRST_ADDRESS: u64 = 1 << 52;
/// How many addresses a function has. A later line counts as not known.
const FUNCTION_SIZE: u64 = 1 << 20;
/// Past this many functions, all are forgotten.
const MAX_FUNCTIONS: usize = 100_000;

/// A function as its runtime describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFunction {
    pub language: Language,
    pub name: String,
    /// Empty if it is not known.
    pub file: Arc<str>,
}

/// Those of all processes.
#[derive(Default)]
pub struct SourceFrames {
    functions: Vec<(Shared<SourceFunction>, Shared<Function>)>,
    /// How many functions have been forgotten. The addresses of the others follow theirs.
    forgotten: u64,
    /// The first address of each function, by its id, which is quicker, and by its value.
    by_id: HashMap<u64, u64>,
    by_value: HashMap<SourceFunction, u64>,
    images: HashMap<Language, Shared<Image>>,
}

impl SourceFrames {
    /// Call it between two stacks: earlier addresses may have no frame after it.
    pub fn make_room(&mut self) {
        if self.by_id.len() >= MAX_FUNCTIONS {
            self.forgotten += self.functions.len() as u64;
            (self.functions, self.by_id, self.by_value) = Default::default();
        }
    }

    /// `line` is 0 if it is not known.
    pub fn address(&mut self, function: &Shared<SourceFunction>, line: u32) -> u64 {
        let start = self.by_id.get(&function.id()).copied().unwrap_or_else(|| self.add(function));
        start + Some(u64::from(line)).filter(|&it| it < FUNCTION_SIZE).unwrap_or(0)
    }

    fn add(&mut self, source: &Shared<SourceFunction>) -> u64 {
        let start = *self.by_value.entry(SourceFunction::clone(source)).or_insert_with(|| {
            let start =
                FIRST_ADDRESS + (self.forgotten + self.functions.len() as u64) * FUNCTION_SIZE;
            let function = Function { name: source.name.clone(), start, size: FUNCTION_SIZE };
            self.functions.push((source.clone(), Shared::new(function)));
            start
        });
        self.images.entry(source.language).or_insert_with(|| Shared::new(source.language.image()));
        self.by_id.insert(source.id(), start);
        start
    }

    fn function(&self, address: u64) -> Option<&(Shared<SourceFunction>, Shared<Function>)> {
        let number = address.checked_sub(FIRST_ADDRESS)? / FUNCTION_SIZE;
        self.functions.get(usize::try_from(number.checked_sub(self.forgotten)?).ok()?)
    }

    /// Whether [`Self::address`] has given `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.function(address).is_some()
    }

    pub fn frame(&self, address: u64) -> Option<Frame> {
        let (source, function) = self.function(address)?;
        let image = self.images.get(&source.language)?.clone();
        let line = (!source.file.is_empty()).then(|| Line {
            function: source.name.as_str().into(),
            file: Arc::clone(&source.file),
            number: (address - function.start) as u32,
        });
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
    fn a_forgotten_address_is_not_given_out_again() {
        let mut frames = SourceFrames::default();
        let old = frames.address(&function("old", ""), 0);
        (0..MAX_FUNCTIONS).for_each(|_| _ = frames.address(&function("same", ""), 0));
        frames.make_room();
        let new = frames.address(&function("new", ""), u32::MAX);
        assert!(new > old && frames.frame(old).is_none());
        assert_eq!(frames.frame(new).unwrap().name(), "new");
    }
}

//! The source lines of Java, Python and JavaScript frames. They are stored because they cannot be looked up again once the
//! process has exited.
//!
//! They go into a field that ringtap adds to simpleperf's `FileFeature`. Other readers skip it.

use std::collections::BTreeMap;

use crate::{ArtPart, Frame, Line};

/// The source lines of the frame at `vaddr`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FrameLines {
    #[prost(uint64, tag = 1)]
    pub vaddr: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = 2)]
    lines: Vec<SourceLine>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct SourceLine {
    #[prost(string, tag = 1)]
    function: String,
    #[prost(string, tag = 2)]
    file: String,
    #[prost(uint32, tag = 3)]
    number: u32,
}

impl FrameLines {
    pub fn into_lines(self) -> Box<[Line]> {
        let line = |SourceLine { function, file, number }| Line {
            function: function.into(),
            file: file.into(),
            number,
        };
        self.lines.into_iter().map(line).collect()
    }
}

/// The source lines of one DSO in a file that is being written.
#[derive(Default)]
pub struct LineTable {
    /// The lines at each address. An entry is empty if two frames disagree about its address.
    lines: BTreeMap<u64, Box<[Line]>>,
    /// The addresses that are not yet in the journal.
    unjournaled: Vec<u64>,
}

impl LineTable {
    /// Whether `frame` is in such a function and has lines to store.
    pub fn takes(frame: &Frame) -> bool {
        let part = || frame.mapping.as_ref()?.image.art_part();
        !frame.lines.is_empty()
            && (frame.language().is_some() || part().is_some_and(|it| it != ArtPart::Runtime))
    }

    pub fn add(&mut self, vaddr: u64, lines: &[Line]) {
        let lines = match self.lines.get(&vaddr) {
            Some(known) if known.is_empty() || **known == *lines => return,
            Some(_) => &[],
            None => lines,
        };
        self.lines.insert(vaddr, lines.into());
        self.unjournaled.push(vaddr);
    }

    pub fn all(&self) -> Vec<FrameLines> {
        self.lines.iter().filter(|it| !it.1.is_empty()).map(|it| self.entry(*it.0)).collect()
    }

    /// The entries that have changed since the last call.
    pub fn take_unjournaled(&mut self) -> Vec<FrameLines> {
        std::mem::take(&mut self.unjournaled).into_iter().map(|vaddr| self.entry(vaddr)).collect()
    }

    fn entry(&self, vaddr: u64) -> FrameLines {
        let lines = self.lines.get(&vaddr).into_iter().flatten().map(|it| SourceLine {
            function: it.function.to_string(),
            file: it.file.to_string(),
            number: it.number,
        });
        FrameLines { vaddr, lines: lines.collect() }
    }
}

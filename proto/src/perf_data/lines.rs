//! The lines of Java frames, which cannot be found again once the process has gone.
//!
//! They are a field of our own in simpleperf's `FileFeature`. Other readers pass over it.

use std::collections::BTreeMap;

use crate::{ArtPart, Frame, Line};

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

/// The lines of one image that is being written.
#[derive(Default)]
pub struct LineTable {
    /// By address. Empty where two frames disagree.
    lines: BTreeMap<u64, Box<[Line]>>,
    /// The addresses that the journal lacks.
    unjournaled: Vec<u64>,
}

impl LineTable {
    /// Whether `frame` belongs in a table.
    pub fn takes(frame: &Frame) -> bool {
        let part = || frame.mapping.as_ref()?.image.art_part();
        !frame.lines.is_empty() && part().is_some_and(|it| it != ArtPart::Runtime)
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

    /// Those that have changed since the last call.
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

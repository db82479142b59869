//! Which program wrote a perf.data file, and so how it is read.

use std::fs;
use std::io::BufRead;

use anyhow::Result;
use ringtap_proto::perf_data::{self, PerfDataReader};
use ringtap_proto::{Clocks, Reader};
use ringtap_unwinder::{Naming, SimpleperfReader};

use super::Input;
use crate::output::journal_of;

pub fn recognizes(start: &[u8]) -> bool {
    start.starts_with(perf_data::MAGIC)
}

/// Whether it knows only one clock, and needs another file's to be placed beside it.
pub fn lacks_clocks(input: &Input) -> bool {
    input.rewound().and_then(|mut it| it.fill_buf().map(perf_data::is_simpleperfs)).unwrap_or(false)
}

pub fn open(input: &Input, naming: &Naming, clocks: Option<Clocks>) -> Result<Box<dyn Reader>> {
    if lacks_clocks(input) {
        return Ok(Box::new(SimpleperfReader::open(input.rewound()?, naming, clocks)?));
    }
    let journal = fs::read(journal_of(&input.name)).unwrap_or_default();
    Ok(Box::new(PerfDataReader::open(input.rewound()?, &journal)?))
}

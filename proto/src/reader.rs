//! The interface of all format readers, and their errors.

use std::io::{self, BufRead};

use crate::{Event, Header, SideRecord};

/// Decodes one file into a stream of events.
pub trait Reader {
    /// The recording's header.
    fn header(&self) -> &Header;
    /// The next event, or `None` at the end.
    fn read(&mut self) -> Result<Option<Event>, ReadError>;
    /// The facts that came just before the event that [`Self::read`] returned last. The next call
    /// of that may discard them.
    fn take_side_records(&mut self) -> Vec<SideRecord> {
        Vec::new()
    }
    /// Whether the file was cut short. The answer is final only once [`Self::read`] has returned
    /// `None`.
    fn is_truncated(&self) -> bool;
}

/// A function that opens a file at its start. A reader may call it several times, to make several
/// passes, and uses only the stream that it got last. Text must come as valid UTF-8, without a
/// byte-order mark.
pub type Source<'a> = &'a dyn Fn() -> io::Result<Box<dyn BufRead>>;

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Reading from the underlying stream failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A binary file breaks the rules of its format.
    #[error("it is damaged near byte {offset}: {cause}; try another copy of it")]
    Damaged {
        /// The approximate position of the damage, in bytes from the start of the file.
        offset: u64,
        /// What is wrong there.
        cause: &'static str,
    },
    /// A line of text breaks the rules of its format.
    #[error("line {line}: {cause}")]
    Line {
        /// The line's number, counted from 1.
        line: u64,
        /// What is wrong with it, and the remedy.
        cause: String,
    },
    /// Any other problem with the content. The message names the place, the cause and the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The file ends before its header is complete.
    #[error("it ends within its header, so it holds no samples; record again")]
    TooShort,
}

impl ReadError {
    /// The error for a sample with a negative value. `sample` says which one, such as "sample 12".
    pub(crate) fn negative_value(sample: &str) -> Self {
        Self::Invalid(format!(
            "{sample} is negative, as in the difference of two profiles; compare those two with `ringtap report --base`"
        ))
    }
}

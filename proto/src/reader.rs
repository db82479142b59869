use std::io::{self, BufRead};

use crate::{Event, Header};

/// Gives the stream of events in a file.
pub trait Reader {
    /// Describes the recording.
    fn header(&self) -> &Header;
    /// The next event, or `None` at the end.
    fn read(&mut self) -> Result<Option<Event>, ReadError>;
    /// Once the end is reached: whether the file stops in the middle of something.
    fn is_truncated(&self) -> bool;
}

/// Gives a file from its start, as often as a reader needs it. Text comes as valid UTF-8, without a
/// byte-order mark. Only the newest stream may be used.
pub type Source<'a> = &'a dyn Fn() -> io::Result<Box<dyn BufRead>>;

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The system failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It breaks the rules of its format.
    #[error("it is damaged near byte {offset}: {cause}; try another copy of it")]
    Damaged {
        /// Where.
        offset: u64,
        /// How.
        cause: &'static str,
    },
    /// A line of text breaks the rules of its format.
    #[error("line {line}: {cause}")]
    Line {
        /// From 1.
        line: u64,
        /// How, and what to do about it.
        cause: String,
    },
    /// Anything else. The text names the place, the cause and the remedy.
    #[error("{0}")]
    Invalid(String),
    /// It stops before it has described its events.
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

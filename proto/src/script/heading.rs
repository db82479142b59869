//! A sample's first line: `NAME PID/TID [CPU] MODE DATE TIME: PERIOD EVENT: DETAILS ADDRESS FUNCTION (FILE)`.
//!
//! `perf script -F` can leave out any field, and a thread's name may contain spaces and end in a
//! number. So parsing starts at the time or the event, and works outwards. If both are missing, the
//! fields are told apart by perf's padding.

use super::frames::{ADDRESS_WIDTH, is_address};
use crate::text::{self, Comma, is_digits};

/// The minimum widths that perf pads these fields to, including the space before them.
const TID_WIDTH: usize = 6;
const PERIOD_WIDTH: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Heading<'a> {
    pub name: &'a str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// The name with the `tid` appended. It is set if the tid lacks perf's padding, and so may
    /// really be the end of the name.
    pub longer_name: Option<&'a str>,
    pub cpu: Option<u32>,
    /// The sample's time, in nanoseconds.
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// Whether anything follows the event, as a tracepoint's fields do.
    pub has_details: bool,
    /// The sample's only frame, which is on this line if it has no call chain.
    pub frame: Option<&'a str>,
    /// Whether the line is a side-band record, such as a mapping or a fork, and not a sample.
    pub is_side_band: bool,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    end: usize,
    /// The word's length, including the white space before it.
    width: usize,
}

fn words(line: &str) -> Vec<Word<'_>> {
    /// Later words are ignored. The fields come first, and a function's name can be very long.
    const MAX_WORDS: usize = 200;
    let (mut words, mut start, mut previous) = (Vec::with_capacity(12), 0, 0);
    for text in line.split([' ', '\t']) {
        let end = start + text.len();
        if !text.is_empty() && words.len() < MAX_WORDS {
            words.push(Word { text, end, width: end - std::mem::replace(&mut previous, end) });
        }
        start = end + 1;
    }
    words
}

fn time(word: &str) -> Option<u64> {
    let number = word.strip_suffix(':')?;
    let (seconds, fraction) = number.split_once(['.', ','])?;
    let time = text::billionths(number, Comma::Decimal).filter(|_| is_digits(seconds));
    time.filter(|_| is_digits(fraction))?.try_into().ok()
}

/// The index of the word that is the time. A thread's name and a tracepoint's fields can look like
/// one too, so the words around it decide.
fn find_time(words: &[Word<'_>]) -> Option<usize> {
    let times = (0..words.len()).filter(|&at| time(words[at].text).is_some());
    let follows_id = |&at: &usize| {
        words[..at].last().is_some_and(|it| cpu(it.text).is_some() || ids(it.text).is_some())
    };
    let precedes_event = |&at: &usize| matches!(&words[at + 1..], [period, event] if is_digits(period.text) && event.text.ends_with(':'));
    let mut after_ids = times.clone().filter(follows_id);
    after_ids.clone().find(precedes_event).or_else(|| after_ids.next()).or_else(|| times.min())
}

fn cpu(word: &str) -> Option<u32> {
    id(word.strip_prefix('[')?.strip_suffix(']')?)
}

/// Parses a pid, a tid or a CPU number. perf prints -1 for an unknown one, which becomes 0.
fn id(word: &str) -> Option<u32> {
    if matches!(word, "-1" | "-01") { Some(0) } else { word.parse().ok() }
}

fn ids(word: &str) -> Option<(Option<u32>, u32)> {
    match word.split_once('/') {
        Some((pid, tid)) => Some((Some(id(pid)?), id(tid)?)),
        None => Some((None, id(word)?)),
    }
}

fn is_padded_address(word: &Word<'_>) -> bool {
    word.width >= ADDRESS_WIDTH && is_address(word.text)
}

/// Whether it is one of the fields of `-F +misc` and `-F +tod`.
fn is_mode_or_date(word: &str) -> bool {
    let is_date = word.contains(['-', ':']) && word.chars().all(|it| "0123456789-:.".contains(it));
    is_date && word.len() >= 8 || word.len() <= 2 && word.chars().all(|it| "KUHGgMESp".contains(it))
}

impl<'a> Heading<'a> {
    /// Parses a line. It never fails: at worst, the whole line is taken as the thread's name.
    pub fn parse(line: &'a str) -> Self {
        let (words, mut heading) = (words(line), Self::default());
        let mut rest = match find_time(&words) {
            Some(at) => {
                heading.time = time(words[at].text);
                heading.read_thread(line, &words[..at]);
                let period = words.get(at + 1).filter(|it| !is_padded_address(it));
                heading.period = period.and_then(|it| it.text.parse().ok());
                &words[at + 1 + usize::from(heading.period.is_some())..]
            }
            None => heading.read_untimed(line, &words),
        };
        let kind = if heading.time.is_some() { rest } else { &words };
        heading.is_side_band = heading.time.and(heading.period).is_none()
            && kind.iter().any(|it| it.text.starts_with("PERF_RECORD_"));
        heading.event = rest.first().and_then(|it| it.text.strip_suffix(':'));
        rest = &rest[usize::from(heading.event.is_some())..];
        heading.has_details = !rest.is_empty();
        // Take the last address, because `-F +addr` prints a data address before the code's.
        let unpadded = rest.first().filter(|it| is_address(it.text) && line.ends_with(')'));
        let address = rest.iter().rfind(|it| is_padded_address(it)).or(unpadded);
        heading.frame = address.map(|it| &line[it.end - it.text.len()..]);
        heading
    }

    /// Parses the fields before the event in a line that has no time, and returns the remaining
    /// words.
    fn read_untimed<'w>(&mut self, line: &'a str, words: &'w [Word<'a>]) -> &'w [Word<'a>] {
        let address = words.iter().position(is_padded_address).unwrap_or(words.len());
        let event = words[..address].iter().rposition(|it| it.text.ends_with(':'));
        // A thread's name may end in a colon too, but then a tid follows it.
        let event =
            event.filter(|at| words[at + 1..address].iter().all(|it| ids(it.text).is_none()));
        let (mut before, rest) = words.split_at(event.unwrap_or(address));
        if let [others @ .., last] = before
            && last.width >= PERIOD_WIDTH
            && let Ok(period) = last.text.parse()
        {
            (self.period, before) = (Some(period), others);
        }
        self.read_thread(line, before);
        if let Some(name) = self.longer_name.take() {
            (self.name, self.tid) = (name, None);
        }
        rest
    }

    fn read_thread(&mut self, line: &'a str, mut words: &[Word<'a>]) {
        let name = |words: &[Word<'_>]| words.last().map_or("", |it| line[..it.end].trim_start());
        if let Some(last) = words.iter().rposition(|it| !is_mode_or_date(it.text))
            && (cpu(words[last].text).is_some() || ids(words[last].text).is_some())
        {
            words = &words[..=last];
        }
        self.cpu = words.last().and_then(|it| cpu(it.text));
        words = &words[..words.len() - usize::from(self.cpu.is_some())];
        if let [others @ .., last] = words
            && let Some((pid, tid)) = ids(last.text)
        {
            let is_doubtful = pid.is_none() && !others.is_empty() && last.width < TID_WIDTH;
            self.longer_name = is_doubtful.then(|| name(words));
            (self.pid, self.tid, words) = (pid, Some(tid), others);
        }
        self.name = name(words);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_number_whichever_fields_follow() {
        for (fields, tid, period, event) in [
            ("  4321 [003]    12.000001:     250000 cycles:u:", Some(4321), Some(250_000), true),
            ("\t43/4321 [003] 12.000001: 250000 cycles:u:", Some(4321), Some(250_000), true),
            ("    43/4321  U     2024-01-02 03:04:05.000006 12.000001:", Some(4321), None, false),
            ("  4321     250000 cycles:u:", Some(4321), Some(250_000), true),
            ("     250000 cycles:u:", None, Some(250_000), true),
            ("  4321", Some(4321), None, false),
            ("", None, None, false),
        ] {
            for frame in [None, Some("55ed60ab215b add 12 (/bin/a b)")] {
                let line = format!("worker 12{fields}      {}", frame.unwrap_or_default());
                let found = Heading::parse(line.trim_end());
                assert_eq!(
                    (found.name, found.tid, found.period, found.event, found.frame),
                    ("worker 12", tid, period, event.then_some("cycles:u"), frame),
                    "{line}"
                );
            }
        }
    }
}

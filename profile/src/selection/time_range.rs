//! The value of `--time`: a range from the start of a recording, or in the times that a log has.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ringtap_proto::{Clock, Clocks};

/// The nanoseconds from the Unix epoch to September 2001. No other clock has run for so long.
const EARLIEST_WALL_CLOCK: u64 = 1_000_000_000_000_000_000;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const ADVICE: &str = "give a range of seconds, such as 1.5..3, 10.. or ..500ms, or of a log's times, \
    such as 5021.7..+200ms, 14:03:27.5..14:03:28 or 2026-03-01T14:03:27Z..+2s";

/// A range of time, as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeRange {
    /// The clock of its numbers, if that was named.
    clock: Option<Clock>,
    from: Option<Moment>,
    to: Option<Moment>,
    /// Nanoseconds to add to `to`.
    length: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Moment {
    Nanoseconds(u64),
    /// The end of a local date and time. The recording supplies the year, or the whole date.
    Local(String),
}

/// A range of nanoseconds on a clock or, without one, from the start of the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClockRange {
    pub clock: Option<Clock>,
    pub range: Range<u64>,
}

impl TimeRange {
    /// Parses `[CLOCK:]FROM..TO`, or `[CLOCK:]FROM..+LENGTH`. One end may be left out.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let named =
            |clock: Clock| Some((Some(clock), text.strip_prefix(clock.name())?.strip_prefix(':')?));
        let (clock, text) = Clock::ALL.into_iter().find_map(named).unwrap_or((None, text));
        let (from, to) = text.split_once("..").filter(|it| !it.1.starts_with('.')).ok_or(ADVICE)?;
        let moment = |text: &str| match text.trim() {
            "" => Ok(None),
            text => Moment::parse(text).map(Some).ok_or(ADVICE),
        };
        let from = moment(from)?;
        let (to, length) = match to.trim().strip_prefix('+') {
            Some(length) => (Some(from.clone().ok_or(ADVICE)?), nanoseconds(length).ok_or(ADVICE)?),
            None => (moment(to)?, 0),
        };
        let range = Self { clock, from, to, length };
        if range.is_wall_clock()
            && !range
                .ends()
                .all(|it| it.is_wall_clock() && clock.is_none_or(|it| it == Clock::Realtime))
        {
            return Err("give both ends on the same clock, or a length, as in 14:03:27..+2s");
        }
        let number =
            |it: &Moment| if let Moment::Nanoseconds(number) = it { Some(*number) } else { None };
        if range.with(number).is_some_and(|it| it.is_empty()) {
            return Err("the range must end after it starts");
        }
        Ok(range)
    }

    fn ends(&self) -> impl Iterator<Item = &Moment> {
        self.from.iter().chain(&self.to)
    }

    fn is_wall_clock(&self) -> bool {
        self.ends().any(Moment::is_wall_clock)
    }

    fn with(&self, value: impl Fn(&Moment) -> Option<u64>) -> Option<Range<u64>> {
        let from = self.from.as_ref().map_or(Some(0), &value)?;
        Some(from..self.to.as_ref().map_or(Some(u64::MAX), &value)?.saturating_add(self.length))
    }

    /// The range in a recording that began at `start`. Plain numbers get no clock here: see
    /// [`ClockRange::is_monotonic`].
    pub(crate) fn resolve(&self, start: &Clocks) -> Result<ClockRange> {
        let clock = self.clock.or(self.is_wall_clock().then_some(Clock::Realtime));
        if clock == Some(Clock::Realtime) {
            wall_clock(start, start.monotonic).context(
                "it does not say at what time of day it was recorded; give --time seconds from its start",
            )?;
        }
        let range = self.with(|moment| match moment {
            Moment::Nanoseconds(number) => Some(*number),
            Moment::Local(text) => nearest(text, start.realtime, &TimeZone::system()),
        });
        let range = range.filter(|it| !it.is_empty());
        Ok(ClockRange {
            clock,
            range: range.context("--time must be a time that exists, and end after it starts")?,
        })
    }
}

impl ClockRange {
    /// The ends that were given.
    fn ends(&self) -> impl Iterator<Item = u64> {
        [self.range.start, self.range.end].into_iter().filter(|&it| it != 0 && it != u64::MAX)
    }

    /// Whether plain numbers are monotonic times, for a recording that spans `recorded`. They are if
    /// they lie past its end as seconds from its start, and meet it as monotonic times. `None` if
    /// that depends on whether the recording goes on.
    pub fn is_monotonic(&self, recorded: &Range<u64>, has_ended: bool) -> Option<bool> {
        let (Some(first), Some(last)) = (self.ends().next(), self.ends().last()) else {
            return Some(false);
        };
        if last <= recorded.start || first <= recorded.end.saturating_sub(recorded.start) {
            return Some(false);
        }
        has_ended.then_some(first < recorded.end)
    }

    /// The range on the monotonic clock, given the recording's `start` and the latest `clocks`.
    pub fn to_monotonic(&self, start: u64, clocks: &Clocks) -> Range<u64> {
        let offset = match self.clock {
            Some(clock) => i128::from(clocks.monotonic) - i128::from(clocks.get(clock)),
            None => i128::from(start),
        };
        let shifted = |time: u64| (i128::from(time) + offset).clamp(0, u64::MAX.into()) as u64;
        (if self.range.start == 0 { 0 } else { shifted(self.range.start) })..shifted(self.range.end)
    }
}

impl Moment {
    fn parse(text: &str) -> Option<Self> {
        let with_zone = || text.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok();
        if let Some(number) = nanoseconds(text).or_else(with_zone) {
            return Some(Self::Nanoseconds(number));
        }
        // syslog's "Mar  1 14:03:27" becomes logcat's "03-01 14:03:27".
        let text = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [month, day, time] => {
                let month = MONTHS.iter().position(|it| *it == month)? + 1;
                format!("{month:02}-{day:0>2} {time}")
            }
            _ => text.to_owned(),
        };
        let is_local = text.contains(':')
            && text
                .rsplit([' ', 'T'])
                .next()?
                .chars()
                .all(|it| it.is_ascii_digit() || ":.,".contains(it));
        (is_local && completed(&text, "2000", "2000-01-01").is_some()).then_some(Self::Local(text))
    }

    fn is_wall_clock(&self) -> bool {
        !matches!(self, Self::Nanoseconds(..EARLIEST_WALL_CLOCK))
    }
}

/// Parses seconds, or a duration with a unit.
fn nanoseconds(text: &str) -> Option<u64> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration?.as_nanos().try_into().ok()
}

/// Parses a date and time, from which `year` or the whole `date` may have been left out.
fn completed(text: &str, year: &str, date: &str) -> Option<DateTime> {
    [text.to_owned(), format!("{year}-{text}"), format!("{date} {text}")]
        .iter()
        .find_map(|it| it.parse().ok())
}

/// The reading of the local time `text` that is nearest to `start`. Both count from the Unix epoch.
fn nearest(text: &str, start: u64, zone: &TimeZone) -> Option<u64> {
    let today = zone.to_datetime(Timestamp::from_nanosecond(start.into()).ok()?).date();
    let days = [today.yesterday().ok()?, today, today.tomorrow().ok()?];
    let times = days
        .into_iter()
        .filter_map(|day| completed(text, &day.year().to_string(), &day.to_string()));
    // An hour comes twice when summer time ends.
    let times =
        times.map(|it| zone.to_ambiguous_timestamp(it)).flat_map(|it| [it.earlier(), it.later()]);
    let times = times.filter_map(|it| u64::try_from(it.ok()?.as_nanosecond()).ok());
    times.min_by_key(|it| it.abs_diff(start))
}

/// The monotonic `time` as a local time in RFC 3339's form, if `clocks` include the wall clock.
pub fn wall_clock(clocks: &Clocks, time: u64) -> Option<String> {
    let realtime = Some(clocks).filter(|it| it.realtime >= EARLIEST_WALL_CLOCK)?.at(time).realtime;
    let moment = Timestamp::from_nanosecond(realtime.into()).ok()?;
    Some(format!("{:.6}", moment.display_with_offset(TimeZone::system().to_offset(moment))))
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn resolved(text: &str) -> ClockRange {
        TimeRange::parse(text).unwrap().resolve(&Clocks::default()).unwrap()
    }

    #[test]
    fn a_range_may_have_units_open_ends_and_a_length() {
        assert_eq!(resolved("1.5..2m").range, 1_500_000_000..120 * SECOND);
        assert_eq!(resolved("..500ms").range, 0..500_000_000);
        assert_eq!(resolved("2..").range, 2 * SECOND..u64::MAX);
        assert_eq!(resolved("2..+1").range, 2 * SECOND..3 * SECOND);
        assert_eq!(resolved("monotonic_raw:2..").clock, Some(Clock::MonotonicRaw));
        let wrong = [
            "",
            "3",
            "1,5..2",
            "3..1",
            "-1..2",
            "0...5",
            "nan..",
            "1e30..",
            "..+1",
            "1..+0",
            "25:00..",
            "1..14:03",
            "14:03+01:00..",
            "boottime:14:03..",
        ];
        for text in wrong {
            assert!(TimeRange::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_count_from_the_start_wherever_they_can() {
        let is_monotonic =
            |text| resolved(text).is_monotonic(&(5 * SECOND..25 * SECOND), true).unwrap();
        assert_eq!(
            ["1..2", "6..7", "..19", "30..", "26..27", "..100"].map(is_monotonic),
            [false; 6]
        );
        assert_eq!(["21..22", "21..", "..22", "24..90"].map(is_monotonic), [true; 4]);
    }

    #[test]
    fn the_recording_supplies_what_a_log_leaves_out() {
        // 23:59:50 on the last day of 2025, two hours east of Greenwich.
        let (start, zone) = (1_767_218_390 * SECOND, TimeZone::fixed(offset(2)));
        for text in
            ["00:00:05.5", "01-01 00:00:05.500", "Jan  1 00:00:05.5", "2026-01-01 00:00:05,500"]
        {
            let Some(Moment::Local(local)) = Moment::parse(text) else { panic!("{text}") };
            assert_eq!(nearest(&local, start, &zone), Some(start + 15_500_000_000), "{text}");
        }
        assert_eq!(Moment::parse("2025-12-31T21:59:50Z"), Some(Moment::Nanoseconds(start)));
    }
}

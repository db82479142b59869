//! bpftrace's maps. An entry is `@NAME[KEY, KEY]: VALUE`, and a key that is a stack has a line for
//! each frame.

use super::entry::{self, Entry, Next};
use crate::ReadError;
use crate::text::{Lines, is_digits};

/// Splits the first line of an entry into the map's name and what follows the bracket.
fn opening(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.trim_start().strip_prefix('@')?.split_once('[')?;
    name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_').then_some((name, rest))
}

/// Splits the last line of an entry into keys and the value.
fn closing(line: &str) -> Option<(&str, &str)> {
    line.rsplit_once("]:").map(|(keys, value)| (keys, value.trim()))
}

/// Whether any map has a stack in its keys.
pub fn has_stacks(mut lines: Lines<'_>) -> bool {
    while lines.advance().unwrap_or(false) {
        if opening(lines.text()).is_some_and(|it| it.1.is_empty() || it.1.ends_with(',')) {
            return true;
        }
    }
    false
}

/// Whatever else the script has printed between entries is skipped.
pub fn next(lines: &mut Lines<'_>) -> Result<Next, ReadError> {
    let mut open = None::<Entry>;
    while lines.advance()? {
        let line = lines.text().trim_start();
        let (entry, keys) = match (&mut open, opening(line)) {
            (None, None) => continue,
            (Some(_), None) if line.is_empty() => continue,
            (None, Some((map, keys))) => {
                let entry = open.insert(Entry::default());
                entry.event = map.to_owned();
                (entry, keys)
            }
            (Some(_), Some(_)) => {
                return Err(lines.error("the stack before it has no count; remove that stack"));
            }
            (Some(entry), None) if line.starts_with([',', ']']) => (entry, line),
            (Some(entry), None) => {
                entry.add_row(lines)?;
                continue;
            }
        };
        let Some((keys, value)) = closing(keys) else {
            entry.add_key(keys, lines)?;
            continue;
        };
        entry.add_key(keys, lines)?;
        match value {
            "" if lines.is_unfinished() => break,
            _ if entry.rows.is_empty() && !is_digits(value) => open = None,
            "" => return Err(lines.error(entry::not_a_count("a histogram"))),
            _ => {
                entry.value = entry::count(value, lines)?;
                return Ok(Next::Entry(std::mem::take(entry)));
            }
        }
    }
    Ok(Next::End { is_truncated: open.is_some() })
}

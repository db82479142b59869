//! Listings of source lines.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtap_proto::summary::Tally;
use ringtap_proto::{Frame, Line};

use super::{Keys, Lister, Listing, Row, library};

/// How many lines of inlined code follow a function's own.
const INLINED_LINES: usize = 5;

/// The part of a function that is in one source file.
struct Function<'a> {
    name: Cow<'a, str>,
    /// Empty if it is not known.
    file: &'a str,
    /// One that is in it, and if possible one where it is not inlined.
    frame: &'a Frame,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part<'a> {
    Whole,
    Line(u32),
    Inlined(&'a Line),
}

pub fn listings(lister: &mut Lister<'_>) -> (Vec<Listing>, usize) {
    let (mut functions, mut indexes) = (Vec::new(), HashMap::default());
    let mut keys = Keys::default();
    for &(place, frame) in &lister.frames {
        for (level, name) in frame.names().enumerate().filter(|it| lister.pattern.is_match(&it.1)) {
            let line = frame.lines.get(level);
            let (file, number) = line.map_or(("", 0), |it| (&it.file, it.number));
            let index = *indexes.entry((name.clone(), file, library(frame))).or_insert_with(|| {
                functions.push(Function { name, file, frame });
                functions.len() - 1
            });
            if level + 1 == frame.lines.len() {
                functions[index].frame = frame;
            }
            let keys = keys.entry(place).or_default();
            keys.extend([Part::Whole, Part::Line(number)].map(|it| ((index, it), level == 0)));
            let inlined = frame.lines.first().map(|it| ((index, Part::Inlined(it)), true));
            keys.extend(inlined.filter(|it| level > 0 && !keys.contains(it)));
        }
    }

    let (mut wholes, mut parts) = (HashMap::default(), vec![Vec::new(); functions.len()]);
    for ((index, part), tally) in lister.tally(&keys) {
        match part {
            Part::Whole => _ = wholes.insert(index, tally),
            _ => parts[index].push((part, tally)),
        }
    }
    let (ranked, hidden) = lister.ranked(wholes);
    let listings = ranked.into_iter().map(|(index, tally)| Listing {
        tally,
        ..listing(lister, &functions[index], &parts[index])
    });
    (listings.collect(), hidden)
}

fn listing(
    lister: &mut Lister<'_>,
    function: &Function<'_>,
    parts: &[(Part<'_>, Tally)],
) -> Listing {
    let Function { name, file, frame } = function;
    let (mut lines, mut inlined) = (BTreeMap::new(), Vec::new());
    for &(part, tally) in parts {
        match part {
            Part::Line(number) if !file.is_empty() => _ = lines.insert(number, tally),
            Part::Inlined(line) if tally.own.weight > 0 => inlined.push((line, tally.own)),
            _ => {}
        }
    }

    let source = (!file.is_empty()).then(|| lister.file(file, frame)).and_then(|found| {
        found.map_err(|error| lister.warnings.insert(format!("no source is shown: {error}"))).ok()
    });
    if let Some(source) = &source {
        if lines.last_key_value().is_some_and(|(&last, _)| last > 0 && source.line(last).is_none())
        {
            lister.warnings.insert(format!(
                "{} is too short to be the source that was built; give that to --source-paths",
                source.origin
            ));
        }
        let excerpt = source.excerpt(lines.keys().copied().chain(first_line(lister, function)));
        excerpt.into_iter().flatten().for_each(|number| _ = lines.entry(number).or_default());
    }
    let rows = lines.into_iter().map(|(number, tally)| Row {
        tally,
        line: Some(Line { function: name.as_ref().into(), file: (*file).into(), number }),
        text: source.as_ref().and_then(|it| it.line(number)).map(str::to_owned),
        ..Row::default()
    });

    inlined.sort_by_key(|(line, own)| (Reverse(own.weight), &line.file, line.number));
    let inlined = inlined.into_iter().take(INLINED_LINES).map(|(line, own)| Row {
        tally: Tally { own, total: own },
        line: Some(line.clone()),
        text: lister.text_of(line, frame),
        ..Row::default()
    });
    Listing {
        name: name.to_string(),
        library: library(frame).0.to_owned(),
        rows: rows.collect(),
        inlined: inlined.collect(),
        source,
        ..Listing::default()
    }
}

/// The line of its first instruction, which often has no samples. An inlined function has none.
fn first_line(lister: &Lister<'_>, function: &Function<'_>) -> Option<u32> {
    let frame = function.frame;
    let symbol = frame.function.as_ref().filter(|it| it.name == function.name)?;
    let offset = frame.code_address()?.checked_sub(symbol.start)?;
    let symbols = &lister.report.symbol_options;
    let first = symbols.frame_at(frame.mapping.as_ref()?, frame.address.checked_sub(offset)?);
    first.lines.last().filter(|it| *it.file == *function.file).map(|it| it.number)
}

//! Listings of instructions.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtap_profile::listing::Disassembly;
use ringtap_profile::own_code::is_system_source;
use ringtap_proto::{Frame, Line};

use super::{Keys, Lister, Listing, Row, library};

pub fn listings(lister: &mut Lister<'_>) -> (Vec<Listing>, usize) {
    let mut by_function = BTreeMap::<_, Vec<_>>::new();
    for &(place, frame) in &lister.frames {
        by_function.entry((frame.name(), library(frame))).or_default().push((place, frame));
    }
    let matches = |frame: &Frame| frame.names().any(|name| lister.pattern.is_match(&name));
    let functions: Vec<_> =
        by_function.into_values().filter(|frames| frames.iter().any(|it| matches(it.1))).collect();
    let keys = functions.iter().enumerate().flat_map(|(index, frames)| {
        frames.iter().map(move |&(place, _)| (place, vec![(index, true)]))
    });
    let (ranked, hidden) = lister.ranked(lister.tally(&keys.collect()));

    let (mut keys, mut rows) = (Keys::default(), HashMap::default());
    for &(index, _) in &ranked {
        let (instructions, addresses) = instructions(lister, &functions[index]);
        keys.extend(addresses.into_iter().map(|(place, it)| (place, vec![((index, it), true)])));
        rows.insert(index, instructions);
    }
    let tallies = lister.tally(&keys);
    let listings = ranked.into_iter().map(|(index, tally)| {
        let frame = functions[index][0].1;
        let rows = rows.remove(&index).into_iter().flatten().map(|(address, row)| Row {
            tally: tallies.get(&(index, address)).copied().unwrap_or_default(),
            ..row
        });
        let (name, library) = (frame.name().into_owned(), library(frame).0.to_owned());
        Listing { name, library, tally, rows: rows.collect(), ..Listing::default() }
    });
    (listings.collect(), hidden)
}

/// The rows of one function by address, and the address of each of its places. Several functions of
/// a library may share a name. Where the code cannot be had, only sampled addresses get a row.
fn instructions(
    lister: &mut Lister<'_>,
    frames: &[(usize, &Frame)],
) -> (BTreeMap<u64, Row>, Vec<(usize, u64)>) {
    let (mut rows, mut addresses) = (BTreeMap::new(), Vec::new());
    let (mut found, mut has_failed) = (Vec::<Disassembly>::new(), false);
    for &(place, frame) in frames {
        let address_in = |it: &Disassembly| Some(it.instructions[it.index_of(frame)?].address);
        if !has_failed && found.iter().all(|it| it.index_of(frame).is_none()) {
            match Disassembly::of(frame, &lister.report.symbol_options) {
                Ok(disassembly) => {
                    for it in &disassembly.instructions {
                        let text = Some(it.text.clone());
                        let row = Row { text, ..row(lister, it.address, &it.lines, frame) };
                        rows.insert(it.address, row);
                    }
                    found.push(disassembly);
                }
                Err(error) => _ = lister.warnings.insert(format!("no assembly is shown: {error}")),
            }
            has_failed = found.last().and_then(address_in).is_none();
        }
        if let Some(address) = found.iter().find_map(address_in).or(frame.code_address()) {
            rows.entry(address).or_insert_with(|| row(lister, address, &frame.lines, frame));
            addresses.push((place, address));
        }
    }
    (rows, addresses)
}

fn row(lister: &mut Lister<'_>, address: u64, lines: &[Line], frame: &Frame) -> Row {
    let mut known = lines.iter().filter(|it| it.number > 0 && !it.file.is_empty());
    let line = known.clone().next();
    let own_line = known.find(|it| !is_system_source(&it.file)).or(line);
    if let Some(own) = own_line.filter(|it| !is_system_source(&it.file))
        && let Err(error) = lister.file(&own.file, frame)
    {
        lister.warnings.insert(format!("no source is shown: {error}"));
    }
    Row {
        address: Some(address),
        line: line.cloned(),
        own_line: own_line.map(|it| (it.clone(), lister.text_of(it, frame))),
        ..Row::default()
    }
}

//! Annotated code for scripts.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Annotation, Listing, Row};
use crate::json::{add_tally, write_rows};

pub fn write(out: &mut dyn Write, annotation: &Annotation<'_>) -> io::Result<()> {
    let Annotation { report, listings, hidden, .. } = annotation;
    write_rows(out, report, *hidden, listings.iter().map(listing))
}

fn listing(listing: &Listing) -> Value {
    let mut value = json!({"name": listing.name, "library": listing.library});
    add_tally(&mut value, listing.tally, false);
    if let Some(source) = &listing.source {
        value["source"] = source.origin.as_str().into();
        value["source_is_newer"] = source.is_newer.into();
    }
    let (instructions, lines) = listing.rows.iter().partition(|it| it.address.is_some());
    let inlined = Vec::from_iter(&listing.inlined);
    for (key, rows) in [("lines", lines), ("inlined", inlined), ("instructions", instructions)] {
        value[key] = rows.into_iter().map(row).collect();
    }
    value
}

fn row(row: &Row) -> Value {
    let mut value = json!({});
    if let Some(address) = row.address {
        value["address"] = format!("{address:#x}").into();
    }
    if let Some(line) = &row.line {
        value["name"] = (*line.function).into();
        value["file"] = (*line.file).into();
        value["line"] = line.number.into();
    }
    if let Some(text) = &row.text {
        value["text"] = text.as_str().into();
    }
    add_tally(&mut value, row.tally, false);
    value
}

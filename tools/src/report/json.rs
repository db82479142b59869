//! A report for scripts.

use std::io::{self, Write};

use ringtap_proto::summary::{CallTree, Tally};
use serde_json::{Value, json};

use super::By;
use super::profile::{Profile, Side};
use super::rows::{Relation, Row, Rows};

/// A row takes one line, and a tree is flat: many parsers refuse deep nesting.
pub fn print(out: &mut dyn Write, profile: &Profile, rows: &Rows, _: By) -> io::Result<()> {
    let mut head = side(&profile.main);
    if let Some(base) = &profile.base {
        head["base"] = side(base);
        head["normalized"] = profile.tree.is_normalized.into();
    }
    head["hidden_rows"] = rows.hidden.into();
    writeln!(out, "{{")?;
    for (key, value) in head.as_object().into_iter().flatten() {
        writeln!(out, "  \"{key}\": {value},")?;
    }
    write!(out, "  \"rows\": [")?;
    for (index, it) in rows.rows.iter().enumerate() {
        let mut value = row(&profile.tree, it);
        if rows.is_tree {
            value["depth"] = it.depth.into();
        }
        write!(out, "{}\n    {value}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n  ]\n}}")
}

fn side(side: &Side) -> Value {
    json!({
        "event": side.measure.event,
        "unit": side.measure.unit,
        "other_events": side.measure.omitted,
        "total": side.sum.weight,
        "off_cpu": side.sum.off_cpu,
        "samples": side.sum.samples,
        "cut_stacks": side.cut,
        "lost_samples": side.lost,
        "filtered_samples": side.dropped,
    })
}

fn row(tree: &CallTree, row: &Row) -> Value {
    let (place, Tally { own, total }) = (&tree.places[row.place], row.tally);
    let mut value = json!({"name": *place.name});
    if !place.library.is_empty() {
        value["library"] = (*place.library).into();
    }
    if let Some((file, line)) = &place.line {
        value["file"] = (**file).into();
        value["line"] = (*line).into();
    }
    for (name, sum) in [("self", own), ("total", total)] {
        value[name] = sum.weight.into();
        value[format!("{name}_samples")] = sum.samples.into();
        if tree.compares {
            value[format!("base_{name}")] = sum.base.into();
        }
    }
    for (relation, related) in &row.related {
        let key = match relation {
            Relation::Callers => "callers",
            Relation::Callees => "callees",
            Relation::Functions => "functions",
        };
        value[key] = related.rows.iter().map(|it| self::row(tree, it)).collect();
    }
    value
}

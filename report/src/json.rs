//! A report for scripts.

use std::io::{self, Write};

use ringtap_proto::summary::{CallTree, Tally};
use serde_json::{Value, json};

use crate::report::{Report, Totals};
use crate::rows::{Relation, Row, Rows};

/// Each row takes one line. A tree is a flat list with depths, because many parsers refuse deep nesting.
pub fn write(out: &mut dyn Write, report: &Report, rows: &Rows) -> io::Result<()> {
    let mut head = totals(&report.main);
    if let Some(base) = &report.base {
        head["base"] = totals(base);
        head["normalized"] = report.tree.is_normalized.into();
    }
    head["hidden_rows"] = rows.hidden.into();
    writeln!(out, "{{")?;
    for (key, value) in head.as_object().into_iter().flatten() {
        writeln!(out, "  \"{key}\": {value},")?;
    }
    write!(out, "  \"rows\": [")?;
    for (index, it) in rows.rows.iter().enumerate() {
        let mut value = row(&report.tree, it);
        if rows.is_tree {
            value["depth"] = it.depth.into();
        }
        write!(out, "{}\n    {value}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "\n  ]\n}}")
}

fn totals(totals: &Totals) -> Value {
    json!({
        "event": totals.measure.event,
        "unit": totals.measure.unit,
        "other_events": totals.measure.omitted,
        "total": totals.sum.weight,
        "off_cpu": totals.sum.off_cpu,
        "samples": totals.sum.samples,
        "cut_stacks": totals.cut.samples,
        "cut_weight": totals.cut.weight,
        "lost_samples": totals.lost,
        "filtered_samples": totals.filtered,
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

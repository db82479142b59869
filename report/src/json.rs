//! A report for scripts.

use std::io::{self, Write};

use ringtap_proto::summary::Tally;
use serde_json::{Value, json};

use crate::report::{Report, Totals};
use crate::rows::{Relation, Row, Rows};

/// Each row takes one line. A tree is a flat list with depths, because many parsers refuse deep nesting.
pub fn write(out: &mut dyn Write, report: &Report, rows: &Rows) -> io::Result<()> {
    let values = rows.rows.iter().map(|it| {
        let mut value = row(report, it);
        if rows.is_tree {
            value["depth"] = it.depth.into();
        } else if report.has_whole_places() && report.main.sum.off_cpu > 0 {
            let [sleeping, preempted] = report.sleeping_and_preempted(it.place, it.tally.own);
            (value["self_sleeping"], value["self_preempted"]) = (sleeping.into(), preempted.into());
        }
        value
    });
    write_rows(out, report, rows.hidden, values)
}

pub fn write_rows(
    out: &mut dyn Write,
    report: &Report,
    hidden: usize,
    rows: impl Iterator<Item = Value>,
) -> io::Result<()> {
    let mut head = totals(&report.main);
    if let Some(base) = &report.base {
        head["base"] = totals(base);
        head["normalized"] = report.tree.is_normalized.into();
    }
    if let Some(gate) = &report.gate {
        head["gate"] = gate.json();
    }
    head["hidden_rows"] = hidden.into();
    write_object(out, &head, rows)
}

/// Writes the keys of `head`, and then `rows`.
pub fn write_object(
    out: &mut dyn Write,
    head: &Value,
    rows: impl Iterator<Item = Value>,
) -> io::Result<()> {
    writeln!(out, "{{")?;
    for (key, value) in head.as_object().into_iter().flatten() {
        writeln!(out, "  \"{key}\": {value},")?;
    }
    write!(out, "  \"rows\": [")?;
    for (index, value) in rows.enumerate() {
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
        "runs": totals.runs,
    })
}

pub fn add_tally(value: &mut Value, tally: Tally, compares: bool) {
    for (name, sum) in [("self", tally.own), ("total", tally.total)] {
        value[name] = sum.weight.into();
        value[format!("{name}_samples")] = sum.samples.into();
        if compares {
            value[format!("base_{name}")] = sum.base.into();
        }
    }
}

fn row(report: &Report, row: &Row) -> Value {
    let (place, address) = report.place(row.place);
    let mut value = json!({"name": *place.name});
    if let Some(address) = address {
        value["address"] = format!("{address:#x}").into();
    }
    if let Some(text) = report.command_line(&place) {
        value["command_line"] = text.into();
    }
    if !place.library.is_empty() {
        value["library"] = (*place.library).into();
    }
    if let Some((file, line)) = &place.line {
        value["file"] = (**file).into();
        value["line"] = (*line).into();
    }
    add_tally(&mut value, row.tally, report.tree.compares);
    for (relation, related) in &row.related {
        let key = match relation {
            Relation::Callers => "callers",
            Relation::Callees => "callees",
            Relation::Functions => "functions",
        };
        value[key] = related.rows.iter().map(|it| self::row(report, it)).collect();
    }
    value
}

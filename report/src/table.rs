//! A report's rows, ready to be written as text or as JSON.

use std::io::{self, Write};

use anyhow::Result;

use crate::options::View;
use crate::report::Report;
use crate::rows::{Limits, Rows};
use crate::{json, text};

/// The rows of a [`Report`], in the view that its options ask for.
pub struct Table<'a> {
    report: &'a Report,
    rows: Rows,
    style: Style,
}

enum Style {
    Text { columns: usize },
    Json,
}

impl<'a> Table<'a> {
    /// A table for people. With a number of `columns`, names are shortened to fit.
    /// Fails if [`View::Callers`] matches no function.
    pub fn text(report: &'a Report, columns: Option<usize>) -> Result<Self> {
        Self::new(report, Style::Text { columns: columns.unwrap_or(usize::MAX) })
    }

    /// A table for scripts, with exact numbers and whole names. It fails as [`Self::text`] does.
    pub fn json(report: &'a Report) -> Result<Self> {
        Self::new(report, Style::Json)
    }

    fn new(report: &'a Report, style: Style) -> Result<Self> {
        let Report { options, tree, .. } = report;
        let limits =
            Limits { rows: options.max_rows.unwrap_or(usize::MAX), percent: options.min_percent };
        let folds_recursion = matches!(style, Style::Text { .. });
        let rows = match &options.view {
            View::Callers(pattern) => Rows::callers(tree, pattern, limits)?,
            View::Tree | View::FlameGraph => Rows::tree(tree, limits, folds_recursion),
            View::Top if options.by.is_group() => Rows::groups(tree, limits),
            View::Top => Rows::top(tree, options.order, limits),
        };
        Ok(Self { report, rows, style })
    }

    /// Leaves out the line on hidden rows, whose options are those of `ringtap report`.
    pub(crate) fn without_advice(mut self) -> Self {
        self.rows.hidden = 0;
        self
    }

    /// Writes the heading and the rows.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.style {
            Style::Text { columns } => text::write(out, self.report, &self.rows, columns),
            Style::Json => json::write(out, self.report, &self.rows),
        }
    }
}

//! Writes the flame graph, as one self-contained SVG file.
//!
//! The file holds a static picture, for viewers that run no scripts, and the tree as JSON, from
//! which `flame_graph.js` redraws it. Names appear only as XML text, never inside the script.

use std::cell::OnceCell;
use std::io::{self, Write};

use foldhash::HashMap;
use quick_xml::escape::{escape, partial_escape};
use serde_json::json;

use super::{CallTree, FileNames, Kind, Measure, Sum, grouped, percent, printable, shortened};

/// The most frames in the JSON, and the most in the static picture.
const MAX_FRAMES: usize = 60_000;
const MAX_DRAWN_FRAMES: usize = 8_000;
/// The longest name, in character columns.
const MAX_NAME: usize = 2_000;

// The dimensions of the static picture, in pixels.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const TOP: usize = 96;
const ROW: usize = 18;
const CHARACTER: f64 = 7.25;

const STYLE: &str = "\
text, input { font: 13px system-ui, sans-serif; fill: #222 }
#heading { font-size: 16px; font-weight: 600 }
#notes, #legend text { font-size: 12px; fill: #555 }
#frames text { font: 12px ui-monospace, Menlo, Consolas, monospace; fill: #111; white-space: pre }
#frames g, #reset { cursor: pointer }
#frames g:hover rect { stroke: #222 }
#frames .above { opacity: .55 }
#frames .match rect { fill: #e4a5fa }
#reset { fill: #0b57d0; text-decoration: underline }";

/// A name for the legend, with a hue and a saturation.
type Colour = (&'static str, u32, u32);
const OFF_CPU: Colour = ("off the CPU", 205, 70);

fn colour(kind: Kind) -> Colour {
    match kind {
        Kind::Program => ("program", 44, 92),
        Kind::Library => ("library", 22, 92),
        Kind::Managed => ("Java, JIT", 110, 48),
        Kind::Kernel => ("kernel", 355, 72),
        Kind::Unnamed => ("unnamed", 35, 18),
        Kind::Label => ("", 220, 10),
    }
}

/// A node with its horizontal position, which is the total weight to the left of it.
#[derive(Clone, Copy)]
struct Placed {
    node: usize,
    start: u64,
}

struct FlameGraph<'a> {
    tree: &'a CallTree,
    measure: &'a Measure,
    /// The display name of each place, computed on first use.
    names: Vec<OnceCell<String>>,
    file_names: FileNames,
}

/// Writes `tree` as an SVG flame graph, with its root at the top. If the tree compares two
/// profiles, the colours show the change.
pub fn write_flame_graph(
    out: &mut dyn Write,
    tree: &CallTree,
    measure: &Measure,
) -> io::Result<()> {
    let names = vec![OnceCell::new(); tree.places.len()];
    let graph = FlameGraph { tree, measure, names, file_names: FileNames::of_places(&tree.places) };
    let total = tree.total().weight.max(1) as f64;
    let pixels = |weight: u64| weight as f64 / total * (WIDTH - 2.0 * MARGIN);
    let mut ranked = graph.ranked();
    let omitted = ranked.len().saturating_sub(MAX_FRAMES);
    ranked.truncate(MAX_FRAMES);
    let frames = graph.lay_out(&ranked);
    let wide = ranked.iter().filter(|&&it| pixels(tree.nodes[it].total.weight) >= 1.0);
    let wide: foldhash::HashSet<_> = wide.take(MAX_DRAWN_FRAMES).collect();
    let drawn: Vec<_> = frames.iter().filter(|it| wide.contains(&it.node)).collect();
    let rows = drawn.iter().map(|it| tree.nodes[it.node].depth + 1).max().unwrap_or(0);
    let height = TOP + (rows + 1) * ROW;

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">"#
    )?;
    writeln!(out, "<style>\n{STYLE}\n</style>")?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/><g id="frames">"#)?;
    for &Placed { node, start } in drawn {
        let (x, y) = (MARGIN + pixels(start), TOP + tree.nodes[node].depth * ROW);
        let width = pixels(tree.nodes[node].total.weight);
        write!(
            out,
            r#"<g><title>{}</title><rect x="{x:.1}" y="{y}" width="{:.1}" height="{}" rx="2" fill="{}"/>"#,
            text(&graph.tooltip(node)),
            width - 0.5,
            ROW - 1,
            graph.fill(node),
        )?;
        if let columns @ 4.. = ((width - 6.0) / CHARACTER) as usize {
            let label = text(&shortened(graph.name(tree.nodes[node].place), columns));
            write!(out, r#"<text x="{:.1}" y="{}">{label}</text>"#, x + 3.0, y + 13)?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</g>")?;
    graph.write_header(out, &frames, omitted)?;
    graph.write_data(out, &frames, omitted)?;
    writeln!(out, "<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flame_graph.js"))
}

fn text(text: &str) -> String {
    escape(printable(text)).into_owned()
}

impl FlameGraph<'_> {
    /// The nodes that have any weight, most important first. A parent always ranks above its
    /// children. Depth lowers the rank, so that a few very deep stacks cannot crowd out all others.
    fn ranked(&self) -> Vec<usize> {
        let nodes = &self.tree.nodes;
        let claim = |it: usize| nodes[it].total.weight as f64 / (nodes[it].depth + 64) as f64;
        let mut ranked: Vec<_> =
            (0..nodes.len()).filter(|&it| nodes[it].total.weight > 0).collect();
        ranked.sort_by(|&a, &b| claim(b).total_cmp(&claim(a)));
        ranked
    }

    /// Positions the `chosen` nodes. Siblings are sorted by name, so that two graphs of the same
    /// program look alike.
    fn lay_out(&self, chosen: &[usize]) -> Vec<Placed> {
        // For each depth, the position at which the next frame starts.
        let mut starts = vec![0];
        let order = self.tree.walk(chosen.iter().copied(), |it| self.tree.place(it));
        let placed = order.into_iter().map(|node| {
            let (depth, weight) = (self.tree.nodes[node].depth, self.tree.nodes[node].total.weight);
            let start: u64 = starts[depth];
            starts.truncate(depth);
            starts.extend([start.saturating_add(weight), start]);
            Placed { node, start }
        });
        placed.collect()
    }

    fn name(&self, place: usize) -> &str {
        let title = || self.file_names.title(&self.tree.places[place]);
        self.names[place].get_or_init(|| shortened(&printable(&title()), MAX_NAME))
    }

    fn tooltip(&self, node: usize) -> String {
        let (weight, whole) = (self.tree.nodes[node].total.weight, self.tree.total().weight);
        let amount = self.measure.amount(weight) + &self.measure.noun();
        let mut tooltip = format!(
            "{} ({amount}, {}",
            self.name(self.tree.nodes[node].place),
            percent(weight, whole)
        );
        if self.tree.compares {
            tooltip += &format!(", was {}", self.measure.amount(self.tree.nodes[node].total.base));
        }
        if let off_cpu @ 1.. = self.tree.nodes[node].total.off_cpu {
            tooltip += &format!(", {} of it off the CPU", percent(off_cpu, weight));
        }
        tooltip + ")"
    }

    /// The share of its time that is off the CPU, in steps of which the eye can tell few apart.
    fn off_cpu_share(&self, node: usize) -> f64 {
        let Sum { off_cpu, weight, .. } = self.tree.nodes[node].total;
        (20.0 * off_cpu as f64 / weight.max(1) as f64).round() / 20.0
    }

    fn fill(&self, node: usize) -> String {
        if self.tree.compares {
            return fill_of_change(self.tree.nodes[node].total);
        }
        // Vary the shade by a hash of the name, so that neighbours differ and a function always
        // looks the same.
        let name = self.tree.place(node).name.bytes().take(MAX_NAME);
        let hash = name.fold(0_u32, |hash, it| hash.wrapping_mul(31).wrapping_add(it.into()));
        let shade = |(_, hue, saturation): Colour| {
            rgb(hue + hash % 3 * 2, saturation, 70 + hash / 3 % 4 * 3)
        };
        let running = shade(colour(self.tree.place(node).kind));
        mixed(running, shade(OFF_CPU), self.off_cpu_share(node))
    }

    fn legend(&self, frames: &[Placed]) -> Vec<(&'static str, String)> {
        if self.tree.compares {
            let steps = [("new", 1, 0), ("doubled", 2, 1), ("the same", 1, 1), ("halved", 1, 2)];
            let fill = |weight, base| fill_of_change(Sum { weight, base, ..Sum::default() });
            return steps.map(|(name, weight, base)| (name, fill(weight, base))).into();
        }
        let shade = |(_, hue, saturation): Colour| rgb(hue, saturation, 73);
        let entry = |name, colour, share| (name, mixed(shade(colour), shade(OFF_CPU), share));
        let running = frames.iter().filter(|it| self.off_cpu_share(it.node) < 1.0);
        let used: std::collections::BTreeSet<_> =
            running.map(|it| colour(self.tree.place(it.node).kind)).collect();
        let named = used.into_iter().filter(|it| !it.0.is_empty());
        let mut legend: Vec<_> = named.map(|it| entry(it.0, it, 0.0)).collect();
        if self.tree.total().off_cpu > 0 {
            let half = entry("half off the CPU", colour(Kind::Program), 0.5);
            legend.extend((!legend.is_empty()).then_some(half));
            legend.push(entry(OFF_CPU.0, OFF_CPU, 1.0));
        }
        legend
    }

    fn notes(&self, omitted: usize) -> String {
        let (total, mut notes) = (self.tree.total(), Vec::new());
        if self.tree.compares {
            let nodes = self.tree.nodes.iter().filter(|it| it.total.weight == 0);
            let gone = nodes.fold(0, |sum: u64, it| sum.saturating_add(it.own.base));
            notes.push(format!(
                "The base {} {}; {} of that is in stacks that are gone, and so not drawn.",
                if self.tree.is_normalized { "is scaled to" } else { "has" },
                self.measure.amount(total.base) + &self.measure.noun(),
                percent(gone, total.base)
            ));
        }
        if omitted > 0 {
            let omitted = grouped(omitted as u64);
            notes.push(format!(
                "{omitted} small frames are left out; their callers' widths include them."
            ));
        }
        if notes.is_empty() {
            return "Callers are above their callees. Width is the share of the total.".to_owned();
        }
        notes.join(" ")
    }

    fn write_header(
        &self,
        out: &mut dyn Write,
        frames: &[Placed],
        omitted: usize,
    ) -> io::Result<()> {
        writeln!(out, r#"<g id="header"><rect width="100%" height="{}" fill="white"/>"#, TOP - 2)?;
        let heading = text(&self.measure.describe(self.tree.total()));
        writeln!(out, r#"<text id="heading" x="{MARGIN}" y="24">{heading}</text>"#)?;
        writeln!(
            out,
            r#"<text id="notes" x="{MARGIN}" y="44">{}</text>"#,
            text(&self.notes(omitted))
        )?;
        write!(out, r#"<g id="legend">"#)?;
        let mut x = MARGIN;
        for (name, fill) in self.legend(frames) {
            write!(out, r#"<rect x="{x}" y="53" width="11" height="11" rx="2" fill="{fill}"/>"#)?;
            write!(out, r#"<text x="{}" y="63">{name}</text>"#, x + 15.0)?;
            x += 30.0 + 6.5 * name.len() as f64;
        }
        writeln!(out, "</g></g>")
    }

    /// Writes the JSON for `flame_graph.js`, which unpacks each row of `frames` in the same order.
    /// The rows are not collected first, because they would take more memory than the tree.
    fn write_data(&self, out: &mut dyn Write, frames: &[Placed], omitted: usize) -> io::Result<()> {
        let (mut places, mut fills) = (Table::default(), Table::default());
        write!(out, r#"<metadata id="data">{{"frames":["#)?;
        for (index, &Placed { node, start }) in frames.iter().enumerate() {
            let it = &self.tree.nodes[node];
            let (place, fill) = (places.index(it.place), fills.index(self.fill(node)));
            let (Sum { weight, samples, base, off_cpu }, own) = (it.total, it.own.weight);
            let row = json!([it.depth, place, fill, start, weight, own, samples, base, off_cpu]);
            write!(out, "{}{row}", if index > 0 { "," } else { "" })?;
        }
        let places = places
            .items
            .iter()
            .map(|&it| (self.name(it), printable(&self.tree.places[it].library)));
        let others = json!({
            "layout": {"margin": MARGIN, "top": TOP, "row": ROW, "character": CHARACTER},
            "steps": self.measure.steps(),
            "noun": printable(&self.measure.noun()),
            "showsSamples": self.measure.shows_samples,
            "compares": self.tree.compares,
            "isWhole": omitted == 0,
            "places": places.collect::<Vec<_>>(),
            "fills": fills.items,
        });
        // They go on in the same object, so their opening brace is left out.
        writeln!(out, "],{}</metadata>", partial_escape(&others.to_string()[1..]))
    }
}

/// The colour in a differential graph: red for growth and blue for shrinkage. It is stronger for a
/// larger relative change.
fn fill_of_change(sum: Sum) -> String {
    let change = sum.distance() as f64 / sum.weight.max(sum.base).max(1) as f64;
    let hue = if sum.weight > sum.base { 4 } else { 214 };
    hex(rgb(hue, (90.0 * (5.0 * change).min(1.0)) as u32, 90 - (21.0 * change) as u32))
}

/// The colour that lies `share` of the way from one to the other.
fn mixed(from: [f64; 3], to: [f64; 3], share: f64) -> String {
    hex([0, 1, 2].map(|at| from[at] + share * (to[at] - from[at])))
}

/// Some viewers know no other form than `#rrggbb`.
fn hex(colour: [f64; 3]) -> String {
    let [red, green, blue] = colour.map(|it| (255.0 * it) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Red, green and blue from 0 to 1. The hue is in degrees, and the others are percentages.
fn rgb(hue: u32, saturation: u32, lightness: u32) -> [f64; 3] {
    let lightness = f64::from(lightness) / 100.0;
    let reach = f64::from(saturation) / 100.0 * lightness.min(1.0 - lightness);
    [0.0, 8.0, 4.0].map(|offset| {
        let turn = (offset + f64::from(hue) / 30.0) % 12.0;
        lightness - reach * (turn - 3.0).min(9.0 - turn).clamp(-1.0, 1.0)
    })
}

/// Interns values, and numbers them in the order of first use.
#[derive(Default)]
struct Table<T> {
    items: Vec<T>,
    indexes: HashMap<T, usize>,
}

impl<T: Clone + Eq + std::hash::Hash> Table<T> {
    fn index(&mut self, item: T) -> usize {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

//! The `mapping.txt` of ProGuard and R8, which says how they have renamed and moved code.
//!
//! A line `original.Class -> a.b:` is followed by those of its members. A method's are
//! `[FROM:TO:]type [other.Class.]name(types)[:FROM[:TO]] -> c`, with its new lines first and its
//! original ones last. R8 adds facts in comments, below the line that they are about.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::names::source_path;

const SOURCE_FILE: &str = "sourceFile";
const SYNTHESIZED: &str = "com.android.tools.r8.synthesized";
const OUTLINE: &str = "com.android.tools.r8.outline";
const OUTLINE_CALLSITE: &str = "com.android.tools.r8.outlineCallsite";

/// Original names, by their obfuscated ones.
#[derive(Debug, Default)]
pub struct Proguard {
    /// Several files may each have a class of one name.
    classes: HashMap<String, Vec<Class>>,
    /// By the original name of the class.
    source_files: HashMap<String, String>,
}

#[derive(Debug)]
struct Class {
    original: String,
    /// Its lines. A profile runs through few of an app's methods, so they are parsed on demand.
    members: String,
}

/// Some lines of an obfuscated method, and where they came from.
#[derive(Default)]
pub struct MappedRange {
    /// Absent if it is all of the method.
    pub lines: Option<RangeInclusive<u32>>,
    /// Those that were inlined, innermost first, and then the one that holds them. Never empty.
    pub methods: Vec<Original>,
    /// Whether the compiler made up the last of them.
    pub is_synthesized: bool,
    /// Whether it holds code that was moved out of several callers.
    pub is_outline: bool,
    /// If it calls an outline: for each line of that, the line here that stands for it.
    pub outline_positions: Vec<(u32, u32)>,
}

pub struct Original {
    pub class: String,
    pub name: String,
    parameters: String,
    pub lines: Option<RangeInclusive<u32>>,
}

impl Original {
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.class, self.name)
    }

    /// `entry` is what stands before the arrow. Also gives the new lines.
    fn parse(entry: &str, class: &str) -> Option<(Option<RangeInclusive<u32>>, Self)> {
        let (declaration, rest) = entry.split_once('(')?;
        let (parameters, original_lines) = rest.rsplit_once(')')?;
        let (new_lines, declaration) = declaration.rsplit_once(':').unwrap_or(("", declaration));
        let name = declaration.trim().split_once(char::is_whitespace)?.1.trim_start();
        let (class, name) = name.rsplit_once('.').unwrap_or((class, name));
        let [class, name, parameters] = [class, name, parameters].map(str::to_owned);
        Some((range(new_lines), Self { class, name, parameters, lines: range(original_lines) }))
    }
}

impl MappedRange {
    /// Tells the method that holds it from its overloads.
    fn signature(&self) -> Option<[String; 3]> {
        self.methods.last().map(|it| [&it.class, &it.name, &it.parameters].map(String::clone))
    }

    /// Whether an entry that comes next is that of the caller into which it was inlined.
    fn is_inlined_into(&self, lines: &Option<RangeInclusive<u32>>, next: &Original) -> bool {
        // Without original lines, they are overloads on one line of the source.
        let has_moved = self.methods.last().into_iter().chain([next]).any(|it| it.lines.is_some());
        lines.is_some() && self.lines == *lines && has_moved
    }

    fn add_comment(&mut self, comment: &str) {
        match value(comment, "id") {
            Some(SYNTHESIZED) => self.is_synthesized = true,
            Some(OUTLINE) => (self.is_synthesized, self.is_outline) = (true, true),
            Some(OUTLINE_CALLSITE) => {
                let positions = comment.split_once("positions").and_then(|it| it.1.split_once('}'));
                let numbers: Vec<_> = numbers(positions.unwrap_or_default().0).collect();
                self.outline_positions = numbers.chunks_exact(2).map(|it| (it[0], it[1])).collect();
            }
            _ => {}
        }
    }
}

fn numbers(text: &str) -> impl Iterator<Item = u32> {
    text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok())
}

/// `FROM:TO`, or one number.
fn range(text: &str) -> Option<RangeInclusive<u32>> {
    let mut numbers = numbers(text);
    let (from, to) = (numbers.next()?, numbers.next());
    Some(from..=to.unwrap_or(from))
}

/// The text that a comment gives for `key`. R8 also takes JSON with single quotes, and bare keys.
fn value<'a>(comment: &'a str, key: &str) -> Option<&'a str> {
    let rest = comment.split_once(key)?.1.split_once(':')?.1.trim_start();
    let quote = rest.chars().next().filter(|it| matches!(it, '"' | '\''))?;
    Some(rest[1..].split_once(quote)?.0)
}

/// What stands before and after the arrow, unless `line` is a comment.
fn entry(line: &str) -> Option<(&str, &str)> {
    let (original, renamed) = line.split_once("->").filter(|_| !line.starts_with('#'))?;
    Some((original.trim_end(), renamed.trim_start()))
}

impl Class {
    fn ranges(&self, method: &str) -> Vec<MappedRange> {
        let (mut ranges, mut is_within) = (Vec::<MappedRange>::new(), false);
        for line in self.members.lines() {
            let last = ranges.last_mut().filter(|_| is_within);
            let Some((original, renamed)) = entry(line) else {
                last.into_iter().for_each(|range| range.add_comment(line));
                continue;
            };
            let parsed = (renamed == method).then(|| Original::parse(original, &self.original));
            is_within = matches!(parsed, Some(Some(_)));
            match (parsed.flatten(), last) {
                (Some((lines, next)), Some(last)) if last.is_inlined_into(&lines, &next) => {
                    last.is_synthesized = false; // that was said of an inlined method
                    last.methods.push(next);
                }
                (Some((lines, first)), _) => {
                    ranges.push(MappedRange { lines, methods: vec![first], ..Default::default() });
                }
                (None, _) => {}
            }
        }
        // R8 says these only below a method's first range.
        let mut marks = HashMap::<_, (bool, bool)>::default();
        for range in &mut ranges {
            let (is_synthesized, is_outline) = marks.entry(range.signature()).or_default();
            *is_synthesized |= range.is_synthesized;
            *is_outline |= range.is_outline;
            (range.is_synthesized, range.is_outline) = (*is_synthesized, *is_outline);
        }
        ranges
    }

    /// A method that has kept its name and its lines need not be listed.
    fn unlisted(&self, method: &str) -> MappedRange {
        let (class, name) = (self.original.clone(), method.to_owned());
        let method = Original { class, name, parameters: String::new(), lines: None };
        MappedRange { methods: vec![method], ..Default::default() }
    }
}

impl Proguard {
    /// Adds the entries of a file, and returns how many classes it has. Other lines are passed over.
    pub fn add(&mut self, text: &str) -> usize {
        let (mut class, mut count) = (None::<&mut Class>, 0);
        for line in text.split(['\n', '\r']).map(|it| it.trim_start_matches('\u{feff}').trim()) {
            let heading = entry(line).and_then(|it| Some((it.0, it.1.strip_suffix(':')?)));
            match (heading, &mut class) {
                (Some((original, renamed)), _) => {
                    let namesakes = self.classes.entry(renamed.trim_end().to_owned()).or_default();
                    namesakes.push(Class { original: original.to_owned(), members: String::new() });
                    (class, count) = (namesakes.last_mut(), count + 1);
                }
                (None, Some(class))
                    if line.starts_with('#') && value(line, "id") == Some(SOURCE_FILE) =>
                {
                    let file = value(line, "fileName").map(str::to_owned);
                    self.source_files.extend(file.map(|it| (class.original.clone(), it)));
                }
                (None, Some(class)) => class.members.extend([line, "\n"]),
                (None, None) => {}
            }
        }
        count
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    /// The ranges of all methods of an obfuscated `class` that are called `method`. If there are
    /// none and `takes_unlisted`, one that changes only the name of the class.
    pub(super) fn ranges(
        &self,
        class: &str,
        method: &str,
        takes_unlisted: bool,
    ) -> Vec<MappedRange> {
        let classes = self.classes.get(class).into_iter().flatten();
        let ranges: Vec<_> = classes.clone().flat_map(|it| it.ranges(method)).collect();
        match ranges.is_empty() && takes_unlisted {
            true => classes.map(|it| it.unlisted(method)).collect(),
            false => ranges,
        }
    }

    /// The path of an original class's source. If the mapping lacks its name, that is worked out as
    /// R8 does, in the language of the file that the profile has `given`.
    pub(super) fn source_file(&self, class: &str, given: &str) -> String {
        let file = self.source_files.get(class).cloned().unwrap_or_else(|| {
            let simple_name = class.rsplit('.').next().unwrap_or_default();
            let outer = simple_name.split('$').next().unwrap_or_default();
            match outer.strip_suffix("Kt").filter(|_| !given.ends_with(".java")) {
                Some(file) => format!("{file}.kt"),
                None if given.ends_with(".kt") => format!("{outer}.kt"),
                None => format!("{outer}.java"),
            }
        });
        source_path(class, &file)
    }
}

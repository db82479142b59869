//! Giving the frames of an obfuscated app their original names and lines, as R8's retrace does.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{Frame, Function, ImageKind, Line, Shared, Synthesizer};

use super::names::{self, DEDUPED, DEX_PC};
use super::proguard::{MappedRange, Original, Proguard};

/// Stands between the methods that one name may mean.
const OR: &str = " | ";
/// What dex2oat and the stackcollapse scripts add to a name.
const SUFFIXES: [&str; 3] = [" [DEDUPED]", "_[j]", "_[i]"];

pub struct Retracer {
    proguard: Arc<Proguard>,
    /// By obfuscated name, and whether that is certainly a method's.
    methods: HashMap<(String, bool), Option<Method>>,
    /// By the frame's id, and the line of the outline that it has called.
    frames: HashMap<(u64, Option<u32>), Retraced>,
}

#[derive(Clone)]
enum Retraced {
    Frame(Shared<Frame>),
    /// The frame has no counterpart in the source.
    Synthesized,
    /// Nor has this one, but its line tells where its caller is.
    Outline(Option<u32>),
}

/// All that goes by one obfuscated name.
struct Method {
    ranges: Vec<MappedRange>,
    /// What a frame without a line is called. Empty if all of it was synthesized.
    name: String,
    /// Whether a line may lead to another name.
    has_other_names: bool,
}

/// Where a frame is, in an obfuscated method.
#[derive(Clone, Copy)]
struct Position<'a> {
    line: u32,
    file: &'a str,
}

impl Retracer {
    pub fn new(proguard: Arc<Proguard>) -> Self {
        Self { proguard, methods: HashMap::default(), frames: HashMap::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.proguard.is_empty()
    }

    /// How many frames it remembers.
    pub fn size(&self) -> usize {
        self.frames.len()
    }

    pub fn forget(&mut self) {
        (self.methods, self.frames) = Default::default();
    }

    /// `frames` are leaf first.
    pub fn stack(&mut self, frames: &mut Vec<Shared<Frame>>) {
        let (mut retraced, mut outline_line) = (Vec::with_capacity(frames.len()), None);
        for frame in &*frames {
            match self.frame(frame, outline_line.take()) {
                Retraced::Frame(frame) => retraced.push(frame),
                Retraced::Synthesized => {}
                Retraced::Outline(line) => outline_line = line,
            }
        }
        if !retraced.is_empty() {
            *frames = retraced;
        }
    }

    fn frame(&mut self, frame: &Shared<Frame>, outline_line: Option<u32>) -> Retraced {
        let key = (frame.id(), outline_line);
        self.frames.get(&key).cloned().unwrap_or_else(|| {
            let retraced = self.retrace(frame, outline_line);
            let retraced = retraced.unwrap_or_else(|| Retraced::Frame(frame.clone()));
            self.frames.entry(key).or_insert(retraced).clone()
        })
    }

    /// `None` if the frame stays as it is.
    fn retrace(&mut self, frame: &Frame, outline_line: Option<u32>) -> Option<Retraced> {
        let function = frame.function.as_ref().filter(|_| may_be_method(frame))?;
        let (prefix, name, suffix) = undecorated(&function.name);
        let name = names::without_signature(name).replace('/', ".");
        let (class, simple_name) = name.rsplit_once('.')?;
        // Go's `os.Exit` and C's `log.cold` have the form of a method of a class without a package.
        let is_certain = class.contains('.') || has_only_methods(frame);
        let proguard = &*self.proguard;
        let method = self.methods.entry((name.clone(), is_certain));
        let method = method
            .or_insert_with(|| Method::new(proguard.ranges(class, simple_name, is_certain)))
            .as_ref()?;
        let position = frame.lines.last().filter(|it| it.number != 0 || &*it.file == DEX_PC);
        let position = position.map(|it| Position { line: it.number, file: &it.file });
        // A method that has kept its name is found again once its line has been restored.
        let is_restored = position.is_some_and(|it| {
            method.name.split(OR).any(|it| it == name)
                && (it.file == proguard.source_file(class, it.file) || frame.lines.len() > 1)
        });
        if is_restored {
            return None;
        }
        let (original, mut lines) = match position.and_then(|it| method.at(it, outline_line)) {
            Some((range, position)) if range.is_outline => {
                return Some(Retraced::Outline(Some(position.line)));
            }
            Some((range, position)) => {
                let lines = source_lines(proguard, range, position);
                (lines.last().map(|it| it.function.to_string()).unwrap_or_default(), lines)
            }
            None => (method.name.clone(), Vec::new()),
        };
        if original.is_empty() {
            return Some(Retraced::Synthesized);
        }
        let mut function = Function { name: format!("{prefix}{original}{suffix}"), ..**function };
        lines.last_mut().into_iter().for_each(|it| it.function = function.name.as_str().into());
        // perf.data has one name for all addresses of a function.
        if let Some(mapping) = frame.mapping.as_ref().filter(|_| method.has_other_names)
            && mapping.image.kind != ImageKind::Generated
        {
            (function.start, function.size) = (mapping.image_address(frame.address), 1);
        }
        let (function, lines) = (Some(Shared::new(function)), lines.into());
        Some(Retraced::Frame(Shared::new(Frame { function, lines, ..frame.clone() })))
    }
}

/// Folded stacks, and the labels of other formats, do not say what library a frame is in.
fn may_be_method(frame: &Frame) -> bool {
    let has_library =
        frame.mapping.as_ref().is_some_and(|it| it.image.path != Synthesizer::NO_LIBRARY);
    frame.is_named()
        && names::is_method_name(&frame.name())
        && (!has_library || names::is_method(frame))
}

/// Whether the frame's file can hold no native code.
fn has_only_methods(frame: &Frame) -> bool {
    names::is_method(frame)
        && frame.mapping.as_ref().is_some_and(|it| !it.image.path.ends_with(".apk"))
}

/// What comes before the method in `name`, the method, and what comes after it.
fn undecorated(name: &str) -> (&str, &str, &str) {
    let rest = name.strip_prefix(DEDUPED).map_or(name, str::trim_start);
    let method = SUFFIXES.iter().find_map(|it| rest.strip_suffix(it)).unwrap_or(rest);
    (&name[..name.len() - rest.len()], method, &rest[method.len()..])
}

/// Those of the range's methods that the source has.
fn in_source(range: &MappedRange) -> &[Original] {
    &range.methods[..range.methods.len() - usize::from(range.is_synthesized)]
}

fn source_lines(proguard: &Proguard, range: &MappedRange, position: Position<'_>) -> Vec<Line> {
    let line = |method: &Original| {
        let number = match (&range.lines, &method.lines) {
            (None, None) if position.file == DEX_PC => 0,
            (_, None) => position.line,
            (_, Some(old)) if old.start() == old.end() => *old.start(),
            (Some(new), Some(old))
                if old.end().checked_sub(*old.start()) == new.end().checked_sub(*new.start()) =>
            {
                old.start() + (position.line - new.start())
            }
            _ => 0, // it may be any of them
        };
        let file = proguard.source_file(&method.class, position.file).into();
        Line { function: method.full_name().into(), file, number }
    };
    in_source(range).iter().map(line).collect()
}

impl Method {
    fn new(ranges: Vec<MappedRange>) -> Option<Self> {
        // A synthesized method that holds others stands for them, as long as no line tells which.
        let with_source = ranges.iter().filter(|it| !in_source(it).is_empty());
        let names = with_source.filter_map(|it| it.methods.last().map(Original::full_name));
        let name = Vec::from_iter(names.collect::<BTreeSet<_>>()).join(OR);
        let mut by_line = ranges.iter().filter_map(|it| in_source(it).last());
        let has_other_names = by_line.any(|it| it.full_name() != name);
        (!ranges.is_empty()).then_some(Self { ranges, name, has_other_names })
    }

    /// The range that a position is in, unless that leaves several methods.
    fn range(&self, line: u32) -> Option<&MappedRange> {
        let has_line = |it: &&MappedRange| it.lines.as_ref().is_some_and(|it| it.contains(&line));
        let mut found: Vec<_> = self.ranges.iter().filter(has_line).collect();
        if found.is_empty() {
            found.extend(self.ranges.iter().filter(|it| it.lines.is_none()));
        }
        let places = |range: &'_ MappedRange| -> Vec<_> {
            range.methods.iter().map(|it| (it.full_name(), it.lines.clone())).collect()
        };
        let first = found.first().copied()?;
        found.iter().all(|it| places(it) == places(first)).then_some(first)
    }

    /// The same. A call of an outline is at the position that stands for the outline's line.
    fn at<'a>(
        &self,
        position: Position<'a>,
        outline_line: Option<u32>,
    ) -> Option<(&MappedRange, Position<'a>)> {
        let range = self.range(position.line)?;
        match range.outline_positions.iter().find(|it| Some(it.0) == outline_line) {
            Some(&(_, line)) => Some((self.range(line)?, Position { line, ..position })),
            None => Some((range, position)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPPING: &str = r#"# compiler: R8
shop.Cart -> a.b:
# {"id":"sourceFile","fileName":"Basket.kt"}
    int total -> a
    1:4:int shop.Item.price(int):10:13 -> a
    1:4:void add(shop.Item):20 -> a
    5:6:void add(shop.Item):21:22 -> a
    7:8:void remove(int):30:31 -> a
    9:9:void bridge() -> a
      # {"id":"com.android.tools.r8.synthesized"}
    void shop.ToolsKt.moved() -> b
    0:65535:void once():40:40 -> c
    1:1:void sum():50:50 -> d
    2:2:void sum():51:51 -> d
    3:3:void sum():0:0 -> d
      # { id: 'com.android.tools.r8.outlineCallsite', 'positions': { '7': 1, '8': 2 }, outline: 'Lo;a()V' }
    60:60:void left() -> e
    60:60:void right(int) -> e
    1:2:void spread():70:79 -> f
shop.Cart$$Outline0 -> o:
# {"id":"com.android.tools.r8.synthesized"}
    7:7:void m():0:0 -> a
      # {"id":"com.android.tools.r8.outline"}
    8:8:void m():1:1 -> a
shop.Cart$$Lambda0 -> log:
    1:1:void run():0:0 -> run
      # {"id":"com.android.tools.r8.synthesized"}
    2:2:void shop.Cart.lambda$pay$0():80:80 -> run
    2:2:void run():0 -> run
shop.Main -> shop.Main:
    1:9:void onCreate():5:13 -> onCreate
"#;

    fn retracer(mapping: &str) -> Retracer {
        let mut proguard = Proguard::default();
        proguard.add(mapping);
        Retracer::new(Arc::new(proguard))
    }

    /// A stack is leaf first. A frame is `name`, `name:line` or `name@pc`.
    fn stack(path: &str, text: &str) -> Vec<Shared<Frame>> {
        let mut synthesizer = Synthesizer::default();
        let frame = |word: &str| {
            let (name, number) = word.split_once([':', '@']).unwrap_or((word, ""));
            let file = if word.contains('@') { DEX_PC } else { "SourceFile" };
            let line = |number| Line { function: name.into(), file: file.into(), number };
            let lines = number.parse().ok().map(line).into_iter().collect();
            Shared::new(Frame { lines, ..Frame::clone(&synthesizer.frame(path, name)) })
        };
        text.split(", ").map(frame).collect()
    }

    fn text(frames: &[Shared<Frame>]) -> String {
        let lines = frames.iter().flat_map(|frame| match &*frame.lines {
            [] => vec![frame.name().into_owned()],
            all => {
                all.iter().map(|it| format!("{} {}:{}", it.function, it.file, it.number)).collect()
            }
        });
        lines.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn restores_frames_once_however_the_file_was_saved() {
        let saved = MAPPING.replace('\n', " \r\n\r\n").replace("    ", "\t");
        for mapping in [MAPPING, &format!("\u{feff}Build 7\r\n{saved}"), &MAPPING.repeat(2)] {
            for (given, expected) in [
                ("a.b.a", "shop.Cart.add | shop.Cart.remove"),
                ("a.b.a:99", "shop.Cart.add | shop.Cart.remove"),
                ("a.b.a:2", "shop.Item.price shop/Item.java:11, shop.Cart.add shop/Basket.kt:20"),
                ("a.b.a:8", "shop.Cart.remove shop/Basket.kt:31"),
                ("a.b.a:9, a.b.c", "shop.Cart.once"),
                ("a.b.b:3", "shop.ToolsKt.moved shop/Tools.kt:3"),
                ("a.b.b@3", "shop.ToolsKt.moved shop/Tools.kt:0"),
                ("a.b.c@0", "shop.Cart.once shop/Basket.kt:40"),
                ("o.a:8, a.b.d:3", "shop.Cart.sum shop/Basket.kt:51"),
                ("o.a, a.b.d:3", "shop.Cart.sum shop/Basket.kt:0"),
                ("a.b.e:60", "shop.Cart.left | shop.Cart.right"),
                ("a.b.f:2", "shop.Cart.spread shop/Basket.kt:0"),
                ("log.run:2", "shop.Cart.lambda$pay$0 shop/Basket.kt:80"),
                ("log.run", "shop.Cart$$Lambda0.run"),
                ("shop.Main.onCreate:2", "shop.Main.onCreate shop/Main.java:6"),
                ("a.b.kept, a.c.a, log.kept", "shop.Cart.kept, a.c.a, shop.Cart$$Lambda0.kept"),
                ("void a.b.c(int), a/b.c_[j]", "shop.Cart.once, shop.Cart.once_[j]"),
                (
                    "[DEDUPED] a.b.?, a.b.c [DEDUPED]",
                    "[DEDUPED] shop.Cart.?, shop.Cart.once [DEDUPED]",
                ),
            ] {
                let (mut retracer, mut frames) = (retracer(mapping), stack("/a.vdex", given));
                for _ in 0..2 {
                    retracer.stack(&mut frames);
                    assert_eq!(text(&frames), expected, "{given}");
                }
            }
        }
    }

    #[test]
    fn native_frames_keep_their_names() {
        for (path, name) in [
            ("/lib/libgo.so", "a.b.c"),
            ("/tmp/perf-7.map", "a.b.c"),
            ("/base.apk!/lib/arm64-v8a/libshop.so", "a.b.c"),
            ("/base.apk", "log.cold"),
            (Synthesizer::NO_LIBRARY, "log.Printf"),
        ] {
            let mut frames = stack(path, name);
            retracer(MAPPING).stack(&mut frames);
            assert_eq!(text(&frames), name, "{path}");
        }
    }

    #[test]
    fn a_damaged_file_never_costs_a_stack() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut mapping = MAPPING.to_owned();
            for _ in 0..8 {
                let at = mapping.floor_char_boundary(random.usize(..mapping.len()));
                let pieces = ["", ":", "9", "(", ")", "\n", "é", "'", "->", "4294967295:"];
                let end = mapping.floor_char_boundary(at + random.usize(..4));
                mapping.replace_range(at..end, random.choice(pieces).unwrap());
            }
            for given in ["o.a:8, a.b.d:3, a.b.a:4, a.b.f:2", "log.run:1", "a.b.c@4294967295"] {
                let mut frames = stack("/a.vdex", given);
                retracer(&mapping).stack(&mut frames);
                assert!(!frames.is_empty(), "{mapping}");
            }
        }
    }
}

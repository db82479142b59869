//! What the nodes of a call tree stand for.

use std::sync::Arc;

use crate::{ArtPart, Frame, Image, ImageKind, Language, Synthesizer};

/// What a node of a call tree stands for: a function, a source line, a library, or a group of
/// threads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The name as the profile has it. It may contain any character: see
    /// [`printable`](super::printable).
    pub name: Arc<str>,
    /// The file name of a function's library. Empty if it is not known.
    pub library: Arc<str>,
    /// With [`Grain::Line`](super::Grain::Line): the source file, and the line number or 0.
    /// A function of Python or JavaScript always has its file.
    pub line: Option<(Arc<str>, u32)>,
    /// The kind of code, which decides the colour in a flame graph.
    pub kind: Kind,
}

/// The kinds of [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A program's own code, or code from an unknown file.
    Program,
    /// Code in a shared library.
    Library,
    /// Bytecode, or code that a language runtime has compiled.
    Managed,
    /// Code in the kernel or its modules.
    Kernel,
    /// Code without a symbol.
    Unnamed,
    /// Not code: the root, a group of threads, or the missing part of a cut stack.
    Label,
}

impl Place {
    /// A place that is no code: [`Kind::Label`].
    pub fn label(name: &str) -> Self {
        Self { name: name.into(), library: "".into(), line: None, kind: Kind::Label }
    }

    /// The function that `frame` is in.
    pub fn function(frame: &Frame) -> Self {
        let image = frame.mapping.as_ref().map(|it| &*it.image);
        let known = image.filter(|it| it.path != Synthesizer::NO_LIBRARY);
        let (name, library) = (frame.name(), known.map_or("", Image::file_name).into());
        let kind = match image.map_or(Kind::Program, Kind::of) {
            _ if name == Frame::HIDDEN => return Self::label(&name),
            Kind::Program | Kind::Library | Kind::Managed if !frame.is_named() => Kind::Unnamed,
            // FlameGraph's stackcollapse scripts mark kernel and JIT frames with these suffixes.
            _ if name.ends_with("_[k]") => Kind::Kernel,
            _ if name.ends_with("_[j]") || name.ends_with("_[i]") => Kind::Managed,
            kind => kind,
        };
        // Unlike Java's, these names do not say where they are from, and many are alike.
        let is_local = matches!(frame.language(), Some(Language::Python | Language::JavaScript));
        let line = frame.lines.last().filter(|_| is_local).map(|it| (it.file.clone(), 0));
        Self { name: name.into(), library, line, kind }
    }

    /// The library that `frame` is in.
    pub(super) fn library(frame: &Frame) -> Self {
        let image = frame.mapping.as_ref().map(|it| &*it.image);
        let name = image.map(Image::file_name).filter(|it| !it.is_empty());
        let kind = image.map_or(Kind::Program, Kind::of);
        Self { kind, ..Self::label(name.unwrap_or(Synthesizer::NO_LIBRARY)) }
    }

    /// The text to display: `FILE:LINE NAME` if there is a source line, without directories, or
    /// else the name.
    pub fn title(&self) -> String {
        let Some((path, number)) = &self.line else { return self.name.to_string() };
        let file = path.rsplit(['/', '\\']).next().unwrap_or_default();
        match number {
            0 => format!("{file} {}", self.name),
            _ => format!("{file}:{number} {}", self.name),
        }
    }
}

/// A function's name in a comparison. That of a lambda may hold its line, which changes with any
/// edit above it, so `{lambda at 21:20}` becomes `{lambda at column 20}`.
pub fn comparable_name(name: &Arc<str>) -> Arc<str> {
    let mut parts = name.split(" at ");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let has_line = result.ends_with("{lambda") || result.ends_with("{unnamed type");
        let after_line = part.trim_start_matches(|it: char| it.is_ascii_digit());
        result.extend(match after_line.strip_prefix(':') {
            Some(column) if has_line => [" at column ", column],
            None if has_line && after_line.starts_with('}') => ["", after_line],
            _ => [" at ", part],
        });
    }
    if *result == **name { name.clone() } else { result.into() }
}

impl Kind {
    fn of(image: &Image) -> Self {
        let name = image.file_name();
        let is_shared = [".so", ".dylib", ".dll", "[vdso]"].iter().any(|it| name.ends_with(it));
        match image.kind {
            ImageKind::Kernel => Self::Kernel,
            ImageKind::Generated | ImageKind::Dex => Self::Managed,
            _ if name.starts_with("[kernel") || name.ends_with(".ko") => Self::Kernel,
            _ if Image::is_generated(&image.path) => Self::Managed,
            _ if image.art_part().is_some_and(|it| it != ArtPart::Runtime) => Self::Managed,
            _ if is_shared || name.contains(".so.") => Self::Library,
            _ => Self::Program,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_lambdas_line_is_left_out_of_a_comparison() {
        for (name, expected) in [
            (
                "f<g::{lambda at 21:20}, {unnamed type at 3}>",
                "f<g::{lambda at column 20}, {unnamed type}>",
            ),
            ("g::{lambda at column 20}", "g::{lambda at column 20}"),
            ("job at 12:30", "job at 12:30"),
        ] {
            assert_eq!(&*super::comparable_name(&name.into()), expected);
        }
    }
}

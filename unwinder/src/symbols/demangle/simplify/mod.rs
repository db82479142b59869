//! Rewriting a C++ symbol into an equivalent one that cpp_demangle can read.
//!
//! That crate lacks much of what C++20 added to the Itanium ABI: constrained template parameters,
//! requires-expressions, folds, the template parameters of lambdas, and modules. None of it is
//! needed in a profile. But it cannot simply be cut out, since the rest of the symbol refers to
//! earlier parts by their number. So the whole grammar is followed, and each such substitution is
//! written out. The methods are named after the ABI's productions, and give mangled text.

mod expressions;
mod names;
mod types;

/// What stands for a part that is left out. It is an identifier to cpp_demangle.
const OMITTED: &str = "3...";
/// What stands for a parameter of another template than the innermost.
const AUTO: &str = "4auto";
/// A type that is longer than this, once it is written out, is left out.
const MAX_TYPE: usize = 2048;
/// How deeply productions may nest.
const MAX_DEPTH: usize = 128;
/// How many bytes may be written for one symbol, in all.
const MAX_WORK: usize = 1 << 20;

/// How much of a symbol is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The name, its template arguments, and the parameter types.
    Signature,
    /// The same without the parameter types.
    TemplateArguments,
    /// Only the qualified name, as far as it can be read.
    Name,
}

pub fn simplify(symbol: &str, detail: Detail) -> Option<String> {
    let rest = symbol.strip_prefix("_Z")?;
    let mut parser = Parser { rest, detail, substitutions: Vec::new(), depth: 0, work: 0 };
    let encoding = parser.encoding(detail == Detail::Signature)?;
    // Such as `.cold`, or the `.resume` of a coroutine.
    let suffix = match parser.rest.find('.') {
        Some(at) if at == 0 || detail != Detail::Signature => &parser.rest[at..],
        _ if parser.rest.is_empty() || detail != Detail::Signature => "",
        _ => return None,
    };
    Some(format!("_Z{encoding}{suffix}"))
}

struct Parser<'a> {
    rest: &'a str,
    detail: Detail,
    substitutions: Vec<Name>,
    depth: usize,
    work: usize,
}

/// A name or a type, in parts, since a substitution of it may be the prefix of a longer name.
#[derive(Clone, Default)]
struct Name {
    /// `Z`, the function that it is local to, and `E`.
    function: String,
    /// Those of a member function.
    qualifiers: String,
    /// Empty for a module, which is not shown.
    components: String,
    is_nested: bool,
    has_arguments: bool,
    /// Whether it is a constructor, a destructor or a conversion.
    lacks_return_type: bool,
}

impl Name {
    fn of(text: impl Into<String>) -> Self {
        Self { components: text.into(), ..Self::default() }
    }

    fn text(&self) -> String {
        let Self { function, qualifiers, components, .. } = self;
        match self.is_nested {
            true => format!("{function}N{qualifiers}{components}E"),
            false => format!("{function}{components}"),
        }
    }
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<u8> {
        self.rest.bytes().next()
    }

    fn is_at_digit(&self) -> bool {
        self.peek().is_some_and(|it| it.is_ascii_digit())
    }

    fn is_at(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.rest.starts_with(code))
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.len() - self.rest.trim_start_matches(is_part).len();
        self.take(length).unwrap_or_default()
    }

    /// Takes the first of `codes` that comes next.
    fn take_any(&mut self, codes: &[&str]) -> Option<&'a str> {
        self.take(codes.iter().find(|code| self.rest.starts_with(**code))?.len())
    }

    fn eat(&mut self, code: &str) -> bool {
        self.take_any(&[code]).is_some()
    }

    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|it| it.is_ascii_digit())
    }

    /// A number, which may be absent or negative, and the `_` that ends it.
    fn index(&mut self) -> Option<String> {
        let number = self.take_while(|it| it.is_ascii_digit() || it == 'n');
        self.expect("_").map(|()| format!("{number}_"))
    }

    /// Any number of `item`s, and the code that ends them.
    fn list(&mut self, item: fn(&mut Self) -> Option<String>, end: &str) -> Option<String> {
        let mut text = String::new();
        while !self.eat(end) {
            text += &item(self)?;
        }
        Some(text + end)
    }

    /// Every recursion goes through this, which bounds its depth and its output.
    fn nested(&mut self, production: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        self.depth += 1;
        let text = if self.depth <= MAX_DEPTH { production(self) } else { None };
        self.depth -= 1;
        self.spend(text.as_ref()?.len())?;
        text
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.work += bytes + 1;
        (self.work <= MAX_WORK).then_some(())
    }

    /// Gives `name` the next number among the substitutions.
    fn remember(&mut self, name: &Name) -> Option<()> {
        let size = name.function.len() + name.components.len();
        self.spend(size)?;
        let name = if size > MAX_TYPE { Name::of(OMITTED) } else { name.clone() };
        self.substitutions.push(Name { qualifiers: String::new(), ..name });
        Some(())
    }

    fn substitution(&mut self) -> Option<Name> {
        if let Some(abbreviation) = self.take_any(&["Sa", "Sb", "Ss", "Si", "So", "Sd"]) {
            return Some(Name::of(abbreviation));
        }
        self.expect("S")?;
        let index = match self.take_while(|it| it.is_ascii_digit() || it.is_ascii_uppercase()) {
            "" => 0,
            digits => usize::from_str_radix(digits, 36).ok()?.checked_add(1)?,
        };
        self.expect("_")?;
        self.substitutions.get(index).cloned()
    }
}

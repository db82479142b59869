//! The productions for functions, their names and their template arguments.

use super::{AUTO, Detail, Name, OMITTED, Parser};

const PARAMETER_DECLARATIONS: [&str; 5] = ["Ty", "Tk", "Tn", "Tt", "Tp"];

impl Parser<'_> {
    pub(super) fn encoding(&mut self, with_parameters: bool) -> Option<String> {
        self.nested(|this| {
            let special = this.special_prefix()?;
            let name = this.name()?;
            let mut text = special + &name.text();
            if !with_parameters || this.is_past_parameters() {
                return Some(text);
            }
            if this.eat("Ua9enable_if") {
                this.template_arguments()?;
            }
            // No return type is shown, but cpp_demangle expects one of every template.
            if name.has_arguments {
                if !name.lacks_return_type {
                    this.type_()?;
                }
                text += "v";
            }
            while !this.is_past_parameters() {
                text += &this.type_()?;
            }
            this.requires_clause()?;
            Some(text)
        })
    }

    fn is_past_parameters(&self) -> bool {
        self.rest.is_empty() || self.is_at(&["E", "Q", "."])
    }

    /// What makes a thunk, or another helper, of the function that follows.
    fn special_prefix(&mut self) -> Option<String> {
        let start = self.rest;
        let offsets = if self.eat("Tc") {
            2
        } else {
            usize::from(self.is_at(&["Th", "Tv"]) && self.eat("T"))
        };
        for _ in 0..offsets {
            if self.take_any(&["h", "v"])? == "v" {
                self.index()?;
            }
            self.index()?;
        }
        self.take_any(&["TW", "TH", "GTt", "GTn"]);
        Some(start[..start.len() - self.rest.len()].to_owned())
    }

    pub(super) fn name(&mut self) -> Option<Name> {
        if self.eat("N") {
            return self.nested_name();
        } else if self.eat("Z") {
            return self.local_name();
        }
        let is_substitution = self.is_at(&["S"]) && !self.is_at(&["St"]);
        let mut name = if is_substitution { self.substitution()? } else { Name::default() };
        if name.components.is_empty() {
            self.unqualified_name(&mut name)?;
            if self.is_at(&["I"]) {
                self.remember(&name)?;
            }
        }
        self.add_arguments(&mut name)?;
        Some(name)
    }

    fn nested_name(&mut self) -> Option<Name> {
        self.eat("H"); // an explicit `this`, which is shown as any other parameter
        let qualifiers = self.take_while(|it| "rVKRO".contains(it)).to_owned();
        let mut name = Name::default();
        loop {
            if self.is_at(&["S"]) && !self.is_at(&["St"]) {
                let found = self.substitution()?;
                if !found.components.is_empty() {
                    name = found;
                }
                continue;
            } else if self.is_at(&["I"]) {
                self.add_arguments(&mut name)?;
            } else if self.is_at(&["T"]) {
                name = Name::of(self.template_parameter()?);
            } else if self.is_at(&["Dt", "DT"]) {
                name = Name::of(self.decltype()?);
            } else {
                self.unqualified_name(&mut name)?;
            }
            self.eat("M"); // it was a variable, whose initializer has a lambda
            if self.eat("E") || self.rest.is_empty() && self.detail == Detail::Name {
                return Some(Name { qualifiers, ..name });
            }
            self.remember(&name)?;
        }
    }

    fn local_name(&mut self) -> Option<Name> {
        let mut function = format!("Z{}E", self.encoding(true)?);
        self.expect("E")?;
        if self.eat("d") {
            function += &format!("d{}", self.index()?);
        }
        let mut name = Name::default();
        self.nested(|this| {
            name = this.name()?;
            Some(String::new())
        })?;
        // The discriminator, which is not shown.
        if self.eat("__") {
            self.index()?;
        } else if matches!(self.rest.as_bytes(), [b'_', b'0'..=b'9', ..]) {
            self.take(2)?;
        }
        Some(if name.function.is_empty() { Name { function, ..name } } else { name })
    }

    /// Appends the next component to `name`.
    fn unqualified_name(&mut self, name: &mut Name) -> Option<()> {
        let mut text = self.take_any(&["St"]).unwrap_or_default().to_owned();
        if self.is_at(&["S"]) {
            self.substitution()?; // a module
        }
        while self.take_any(&["WP", "W"]).is_some() {
            self.source_name()?;
            self.remember(&Name::default())?;
        }
        self.eat("F"); // a friend
        self.eat("L"); // internal linkage
        name.lacks_return_type = self.is_at(&["C", "D", "cv"]);
        text += &if self.is_at_digit() {
            self.source_name()?
        } else if self.eat("Ut") {
            format!("Ut{}", self.index()?)
        } else if self.eat("Ul") {
            self.closure_type_name()?
        } else if self.eat("CI") {
            // An inherited constructor.
            let kind = self.take(1)?;
            self.type_().map(|_| format!("C{kind}"))?
        } else if self.is_at(&["C", "D"]) {
            self.take(2)?.to_owned()
        } else {
            self.operator_name()?
        };
        while self.eat("B") {
            text += &format!("B{}", self.source_name()?);
        }
        name.is_nested = !name.components.is_empty();
        name.has_arguments = false;
        name.components += &text;
        Some(())
    }

    pub(super) fn source_name(&mut self) -> Option<String> {
        let length = self.digits().parse().ok()?;
        Some(format!("{length}{}", self.take(length)?))
    }

    pub(super) fn operator_name(&mut self) -> Option<String> {
        self.peek().filter(u8::is_ascii_lowercase)?;
        let code = self.take(2)?;
        let operand = match code {
            // The arguments after such a parameter are the operator's own.
            "cv" if self.is_at(&["T"]) => {
                let parameter = self.template_parameter()?;
                self.remember(&Name::of(&parameter)).map(|()| parameter)?
            }
            "cv" => self.type_()?,
            "li" => self.source_name()?,
            _ => String::new(),
        };
        Some(format!("{code}{operand}"))
    }

    fn closure_type_name(&mut self) -> Option<String> {
        while self.is_at(&PARAMETER_DECLARATIONS) {
            self.parameter_declaration()?;
        }
        self.requires_clause()?;
        let mut parameters = String::new();
        while !self.is_past_parameters() {
            parameters += &self.type_()?;
        }
        self.requires_clause()?;
        self.expect("E")?;
        Some(format!("Ul{parameters}E{}", self.index()?))
    }

    /// Appends the template arguments that come next, if any do.
    pub(super) fn add_arguments(&mut self, name: &mut Name) -> Option<()> {
        if !self.is_at(&["I"]) {
            return Some(());
        }
        let is_outermost = self.depth == 1;
        name.components += &match (self.template_arguments(), self.detail) {
            (Some(_), Detail::Name) => format!("I{OMITTED}E"),
            (None, Detail::Name) if is_outermost => {
                self.rest = "";
                format!("I{OMITTED}E")
            }
            (arguments, _) => arguments?,
        };
        name.has_arguments = true;
        Some(())
    }

    fn template_arguments(&mut self) -> Option<String> {
        self.expect("I")?;
        let mut text = String::new();
        while !self.is_at(&["E", "Q"]) {
            text += &self.template_argument()?;
        }
        self.requires_clause()?;
        self.expect("E").map(|()| format!("I{text}E"))
    }

    pub(super) fn template_argument(&mut self) -> Option<String> {
        self.nested(|this| {
            if this.is_at(&PARAMETER_DECLARATIONS) {
                this.parameter_declaration()?;
            }
            if this.eat("X") {
                let expression = this.shown_expression()?;
                this.expect("E")?;
                Some(expression.map_or(OMITTED.to_owned(), |it| format!("X{it}E")))
            } else if this.take_any(&["J", "I"]).is_some() {
                Some(format!("J{}", this.list(Self::template_argument, "E")?))
            } else if this.is_at(&["L"]) {
                this.expression()
            } else {
                this.type_()
            }
        })
    }

    /// What kind of template parameter it is, and its constraint. Neither is shown.
    fn parameter_declaration(&mut self) -> Option<String> {
        self.nested(|this| {
            match this.take_any(&PARAMETER_DECLARATIONS)? {
                "Tk" => drop(this.name()?),
                "Tn" => drop(this.type_()?),
                "Tp" => drop(this.parameter_declaration()?),
                "Tt" => {
                    while this.is_at(&PARAMETER_DECLARATIONS) {
                        this.parameter_declaration()?;
                    }
                    this.requires_clause()?;
                    this.expect("E")?;
                }
                _ => {}
            }
            Some(String::new())
        })
    }

    fn requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") { self.expression().map(drop) } else { Some(()) }
    }

    pub(super) fn template_parameter(&mut self) -> Option<String> {
        if self.eat("TL") {
            return self.index().and(self.index()).map(|_| AUTO.to_owned());
        }
        self.expect("T")?;
        Some(format!("T{}", self.index()?))
    }
}

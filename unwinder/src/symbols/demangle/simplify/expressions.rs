//! The productions for expressions. Most are read only for the types in them, which are numbered.

use super::{AUTO, Name, OMITTED, Parser};

const UNARY: [&str; 21] = [
    "pp_", "mm_", "pp", "mm", "ps", "ng", "ad", "de", "co", "nt", "aw", "dl", "da", "sz", "az",
    "te", "nx", "sp", "tw", "sZ", "gs",
];

impl Parser<'_> {
    /// `Some(None)` unless it is a constant or a template parameter, which tell functions apart.
    pub(super) fn shown_expression(&mut self) -> Option<Option<String>> {
        let is_shown = self.is_at(&["L", "T", "tl", "adL", "spT"]);
        self.expression().map(|text| is_shown.then_some(text))
    }

    pub(super) fn expression(&mut self) -> Option<String> {
        self.nested(|this| {
            if this.eat("L") {
                this.literal()
            } else if this.is_at(&["T"]) {
                this.template_parameter()
            } else if this.is_at_digit() || this.is_at(&["on", "dn"]) {
                this.base_unresolved_name()
            } else if this.eat("u") {
                this.source_name().and(this.list(Self::template_argument, "E"))
            } else if let Some(code) = this.take_any(&UNARY) {
                Some(code.to_owned() + &this.expression()?)
            } else {
                this.peek().filter(u8::is_ascii_lowercase)?;
                let code = this.take(2)?;
                Some(code.to_owned() + &this.operands(code)?)
            }
        })
    }

    fn literal(&mut self) -> Option<String> {
        let text = match self.take_any(&["_Z", "Z"]) {
            Some(_) => format!("_Z{}", self.encoding(true)?),
            None => self.type_()? + self.take_while(|it| it != 'E'),
        };
        self.expect("E").map(|()| format!("L{text}E"))
    }

    fn operands(&mut self, code: &str) -> Option<String> {
        Some(match code {
            "fp" if self.eat("T") => "T".to_owned(),
            "fp" | "fL" if code == "fp" || self.is_at_digit() => {
                self.take_while(|it| "0123456789prVK".contains(it));
                self.index()?
            }
            "fl" | "fr" => self.operator_name()? + &self.expression()?,
            "fL" | "fR" => self.operator_name()? + &self.expression()? + &self.expression()?,
            "cl" | "cp" | "il" => self.list(Self::expression, "E")?,
            "tl" => self.type_()? + &self.list(Self::expression, "E")?,
            "di" => self.source_name()? + &self.expression()?,
            "cv" => {
                let target = self.type_()?;
                target
                    + &if self.eat("_") {
                        self.list(Self::expression, "E")?
                    } else {
                        self.expression()?
                    }
            }
            "dc" | "sc" | "cc" | "rc" => self.type_()? + &self.expression()?,
            "ti" | "st" | "at" => self.type_()?,
            "sP" => self.list(Self::template_argument, "E")?,
            "nw" | "na" => {
                let allocated = self.list(Self::expression, "_")? + &self.type_()?;
                self.take_any(&["pi", "il"]);
                allocated + &self.list(Self::expression, "E")?
            }
            "so" | "mc" => {
                let object = self.type_()? + &self.expression()?;
                object + self.take_while(|it| it != 'E') + self.take(1)?
            }
            "rq" => self.list(Self::requirement, "E")?,
            "rQ" => self.list(Self::type_, "_")? + &self.list(Self::requirement, "E")?,
            "sr" => self.unresolved_qualifiers()? + &self.base_unresolved_name()?,
            "tr" => String::new(),
            "qu" | "dX" => self.expression()? + &self.expression()? + &self.expression()?,
            _ => self.expression()? + &self.expression()?,
        })
    }

    fn requirement(&mut self) -> Option<String> {
        match self.take_any(&["X", "T", "Q"])? {
            "T" => self.type_(),
            kind => {
                let expression = self.expression()?;
                if kind == "X" {
                    self.eat("N");
                    if self.eat("R") {
                        self.name()?;
                    }
                }
                Some(expression)
            }
        }
    }

    /// By the ABI, only a template parameter or a `decltype` is a type here, and the names after it
    /// are not numbered. gcc writes all that comes before the last `::` as one type.
    fn unresolved_qualifiers(&mut self) -> Option<String> {
        let (start, known) = (self.rest, self.substitutions.len());
        if let Some(text) = self.qualifiers_by_the_abi() {
            return Some(text);
        }
        self.spend(start.len() - self.rest.len())?;
        self.rest = start;
        self.substitutions.truncate(known);
        self.type_()
    }

    fn qualifiers_by_the_abi(&mut self) -> Option<String> {
        let mut text = String::new();
        if self.eat("N") {
            let is_dependent =
                |it: &String| ["T", AUTO, OMITTED].iter().any(|start| it.starts_with(start));
            text = self.type_().filter(is_dependent)?;
        } else if !self.is_at_digit() {
            return None;
        }
        text += &self.list(Self::simple_id, "E")?;
        (self.is_at_digit() || self.is_at(&["on", "dn"])).then_some(text)
    }

    fn base_unresolved_name(&mut self) -> Option<String> {
        if self.eat("dn") && !self.is_at_digit() {
            return self.type_();
        } else if self.is_at_digit() {
            return self.simple_id();
        }
        self.eat("on");
        let mut name = Name::of(self.operator_name()?);
        self.add_arguments(&mut name).map(|()| name.components)
    }

    pub(super) fn simple_id(&mut self) -> Option<String> {
        let mut name = Name::of(self.source_name()?);
        self.add_arguments(&mut name).map(|()| name.components)
    }
}

//! The productions for types.

use super::{Name, OMITTED, Parser};

const BUILTIN_LETTERS: &[u8] = b"vwbcahstijlmxynofdegz";
const BUILTIN_PAIRS: [&str; 10] = ["Dd", "De", "Df", "Dh", "Di", "Ds", "Du", "Da", "Dc", "Dn"];
const FUNCTION_STARTS: [&str; 5] = ["F", "Do", "DO", "Dw", "Dx"];

impl Parser<'_> {
    pub(super) fn type_(&mut self) -> Option<String> {
        self.nested(|this| {
            if let Some(builtin) = this.builtin_type()? {
                return Some(builtin);
            }
            if this.is_at(&["S"]) && !this.is_at(&["St"]) {
                let start = this.rest;
                let known = this.substitution()?;
                if !known.components.is_empty() && !this.is_at(&["I"]) {
                    return Some(known.text());
                }
                this.rest = start;
            }
            let new = this.substitutable_type()?;
            this.remember(&new)?;
            this.substitutions.last().map(Name::text)
        })
    }

    /// `Some(None)` if the next type is of another kind.
    fn builtin_type(&mut self) -> Option<Option<String>> {
        Some(if BUILTIN_LETTERS.contains(&self.peek()?) {
            self.take(1).map(str::to_owned)
        } else if self.eat("DF") {
            Some(format!("DF{}{}", self.digits(), self.take(1)?))
        } else if let Some(code) = self.take_any(&["Dk", "DK"]) {
            // `auto` or `decltype(auto)`, with a constraint.
            self.name()?;
            Some(if code == "Dk" { "Da" } else { "Dc" }.to_owned())
        } else {
            self.take_any(&BUILTIN_PAIRS).map(str::to_owned)
        })
    }

    fn substitutable_type(&mut self) -> Option<Name> {
        let qualifiers = self.take_while(|it| "rVK".contains(it));
        let text = if self.is_at(&FUNCTION_STARTS) {
            qualifiers.to_owned() + &self.function_type()?
        } else if !qualifiers.is_empty() {
            qualifiers.to_owned() + &self.type_()?
        } else if let Some(code) = self.take_any(&["P", "R", "O", "C", "G", "Dp"]) {
            code.to_owned() + &self.type_()?
        } else if self.eat("M") {
            format!("M{}{}", self.type_()?, self.type_()?)
        } else if let Some(code) = self.take_any(&["A", "Dv"]) {
            format!("{code}{}{}", self.dimension()?, self.type_()?)
        } else if let Some(code) = self.take_any(&["DB", "DU"]) {
            code.to_owned() + &self.dimension()?
        } else if self.is_at(&["Dt", "DT"]) {
            self.decltype()?
        } else if !self.is_at(&["Ul", "Ut"]) && self.eat("U") {
            // A vendor's qualifier.
            self.simple_id()?;
            self.type_()?
        } else if self.eat("u") {
            self.simple_id()?
        } else if self.take_any(&["Ts", "Tu", "Te"]).is_none() && self.is_at(&["T"]) {
            let mut parameter = Name::of(self.template_parameter()?);
            if self.is_at(&["I"]) {
                self.remember(&parameter)?;
            }
            self.add_arguments(&mut parameter)?;
            return Some(parameter);
        } else {
            return self.name();
        };
        Some(Name::of(text))
    }

    fn function_type(&mut self) -> Option<String> {
        let mut text = self.take_any(&["Do"]).unwrap_or_default().to_owned();
        if self.eat("DO") {
            self.list(Self::expression, "E")?;
        } else if self.eat("Dw") {
            self.list(Self::type_, "E")?;
        }
        self.eat("Dx");
        text += self.take_any(&["FY", "F"])?;
        loop {
            match self.take_any(&["E", "RE", "OE"]) {
                Some(end) => return Some(text + end),
                None => text += &self.type_()?,
            }
        }
    }

    fn dimension(&mut self) -> Option<String> {
        if self.is_at_digit() || self.is_at(&["_"]) {
            return self.index();
        }
        let size = self.shown_expression()?.unwrap_or_default();
        self.expect("_").map(|()| size + "_")
    }

    pub(super) fn decltype(&mut self) -> Option<String> {
        self.take_any(&["Dt", "DT"])?;
        self.list(Self::expression, "E").map(|_| OMITTED.to_owned())
    }
}

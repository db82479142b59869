//! A JSON tree that stores long arrays of numbers compactly, and keeps what was parsed before an
//! error, so that a truncated file can be read.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// A JSON value. The accessors never fail: a value that is missing, or has another type, reads as
/// null or as empty.
#[derive(Default)]
pub enum Json {
    /// `null`, or a boolean, which no reader needs.
    #[default]
    Null,
    Number(f64),
    Text(Box<str>),
    List(Box<[Json]>),
    Object(Box<[(String, Json)]>),
}

impl Json {
    /// Parses as much of `text` as possible. After an error, arrays hold only their complete
    /// elements. Nesting is limited to 128 levels.
    pub fn parse(text: &[u8]) -> (Self, serde_json::Result<()>) {
        let (mut root, mut parser) = (Self::Null, serde_json::Deserializer::from_slice(text));
        let result = Slot(&mut root).deserialize(&mut parser).and_then(|()| parser.end());
        (root, result)
    }

    pub fn get(&self, key: &str) -> &Self {
        let entries = if let Self::Object(entries) = self { &entries[..] } else { &[] };
        entries.iter().find(|it| it.0 == key).map_or(&Self::Null, |it| &it.1)
    }

    pub fn at(&self, index: Option<usize>) -> &Self {
        index.and_then(|it| self.list().get(it)).unwrap_or(&Self::Null)
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        if self.is_null() { other } else { self }
    }

    pub fn list(&self) -> &[Self] {
        if let Self::List(list) = self { list } else { &[] }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// The value as an unsigned number. Tables use -1 for "none", which gives `None`.
    pub fn unsigned(&self) -> Option<u64> {
        self.number().filter(|&it| it >= 0.0).map(|it| it as u64)
    }

    pub fn index(&self) -> Option<usize> {
        self.unsigned().map(|it| it as usize)
    }

    /// The column `name` of this table. The processed format stores an array for each column. The
    /// Gecko format stores rows, with a schema that gives each field's position.
    pub fn column(&self, name: &str) -> Column<'_> {
        match self.get("schema") {
            Self::Null => Column { cells: self.get(name).list(), field: None },
            schema => {
                let field = schema.get(name).index();
                Column { cells: field.map_or(&[], |_| self.get("data").list()), field }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    cells: &'a [Json],
    field: Option<usize>,
}

impl<'a> Column<'a> {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn at(&self, row: impl Into<Option<usize>>) -> &'a Json {
        let cell = row.into().and_then(|it| self.cells.get(it)).unwrap_or(&Json::Null);
        if self.field.is_some() { cell.at(self.field) } else { cell }
    }
}

/// Deserializes a value in place, so that a partial value survives an error.
struct Slot<'a>(&'a mut Json);

impl<'de> DeserializeSeed<'de> for Slot<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Slot<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        *self.0 = Json::Number(number);
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        *self.0 = Json::Text(text.into());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut list = Vec::new();
        let result = loop {
            let mut element = Json::Null;
            match access.next_element_seed(Slot(&mut element)) {
                Ok(Some(())) => list.push(element),
                end => break end.map(drop),
            }
        };
        *self.0 = Json::List(list.into());
        result
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut entries = Vec::new();
        let mut read = || {
            while let Some(key) = access.next_key()? {
                let mut value = Json::Null;
                let result = access.next_value_seed(Slot(&mut value));
                entries.push((key, value));
                result?;
            }
            Ok(())
        };
        let result = read();
        *self.0 = Json::Object(entries.into());
        result
    }
}

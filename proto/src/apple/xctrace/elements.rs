//! Parses the XML of `xctrace export` into one small tree for each row of a table.

use std::io::{BufRead, Read, Take};

use quick_xml::XmlVersion;
use quick_xml::errors::Error;
use quick_xml::events::{BytesStart, Event};

use crate::ReadError;
use crate::text::MAX_LINE;

/// Instruments nests a row's elements about six deep.
const MAX_NESTING: usize = 32;
const MAX_ROW_ELEMENTS: usize = 1_000_000;

#[derive(Default)]
pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    fn new(tag: &BytesStart<'_>) -> Result<Self, Error> {
        let mut element = Self { name: tag.name().0.to_owned(), ..Self::default() };
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            element.attributes.push((attribute.key.0.to_owned(), value.into_owned()));
        }
        Ok(element)
    }

    pub fn attribute(&self, key: &str) -> Option<&str> {
        Some(&self.attributes.iter().find(|it| it.0 == key)?.1)
    }
}

/// Streams the `<row>` elements of a document.
pub struct Rows {
    xml: quick_xml::Reader<Take<Box<dyn BufRead>>>,
    buffer: Vec<u8>,
    /// How many elements are open outside the rows.
    depth: usize,
    pub is_truncated: bool,
}

impl Rows {
    pub fn new(input: Box<dyn BufRead>) -> Self {
        let xml = quick_xml::Reader::from_reader(input.take(0));
        Self { xml, buffer: Vec::new(), depth: 0, is_truncated: false }
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> ReadError {
        let offset = self.xml.buffer_position();
        ReadError::Invalid(format!("near byte {offset}: {cause}; export it again"))
    }

    pub fn next(&mut self) -> Result<Option<Element>, ReadError> {
        self.xml.get_mut().set_limit(MAX_LINE as u64);
        let row = self.read_row();
        let input = self.xml.get_mut();
        let (is_too_long, is_at_end) = (input.limit() == 0, input.fill_buf()?.is_empty());
        match row {
            _ if is_too_long => Err(self.error(format!("a row takes over {} MB", MAX_LINE >> 20))),
            Err(_) if is_at_end => {
                self.is_truncated = true;
                Ok(None)
            }
            Err(cause) => Err(self.error(cause)),
            Ok(row) => Ok(row),
        }
    }

    fn read_row(&mut self) -> Result<Option<Element>, Box<dyn std::error::Error>> {
        // `open` holds the row and those of its descendants whose end tags are still to come.
        let (mut open, mut count) = (Vec::<Element>::new(), 0);
        while open.len() + self.depth <= MAX_NESTING && count <= MAX_ROW_ELEMENTS {
            self.buffer.clear();
            match (self.xml.read_event_into(&mut self.buffer)?, open.last_mut()) {
                (Event::Start(tag), None) if tag.name().0 != "row" => self.depth += 1,
                (Event::End(_), None) => self.depth = self.depth.saturating_sub(1),
                (Event::Start(tag), _) => {
                    open.push(Element::new(&tag)?);
                    count += 1;
                }
                (Event::Empty(tag), Some(parent)) => {
                    parent.children.push(Element::new(&tag)?);
                    count += 1;
                }
                (Event::End(_), Some(_)) => match (open.pop(), open.last_mut()) {
                    (ended, Some(parent)) => parent.children.extend(ended),
                    (row, None) => return Ok(row),
                },
                (Event::Text(text), Some(element)) => element.text.push_str(&text),
                (Event::GeneralRef(name), Some(element)) => {
                    element.text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name))?);
                }
                (Event::Eof, None) if self.depth == 0 => return Ok(None),
                (Event::Eof, _) => return Err("it ends within an element".into()),
                _ => {}
            }
        }
        Err(format!("elements are over {MAX_NESTING} deep, or over {MAX_ROW_ELEMENTS} to a row")
            .into())
    }
}

//! YAML as a tree of text. Scalars are not given types, because Ruby and Python would give them others.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::sys::text::BYTE_ORDER_MARK;

const MAX_DEPTH: usize = 32;
/// For all that aliases repeat.
const MAX_REPEATED_BYTES: usize = 1 << 20;

/// Each scalar is null, or a string that holds its text.
pub fn parse(text: &str) -> Result<Value, String> {
    document(text, |text, style| match style {
        TScalarStyle::Plain if is_null(&text) => Value::Null,
        _ => text.into(),
    })
}

/// Each scalar is a string that holds it as YAML, so that writing it back keeps its type.
pub fn parse_verbatim(text: &str) -> Result<Value, String> {
    document(text, |text, style| match style {
        TScalarStyle::Plain => text.into(),
        _ => Value::String(text).to_string().into(),
    })
}

pub fn is_null(scalar: &str) -> bool {
    matches!(scalar, "" | "~" | "null")
}

type Scalar = fn(String, TScalarStyle) -> Value;

fn document(text: &str, scalar: Scalar) -> Result<Value, String> {
    let parser = Parser::new_from_str(text.trim_start_matches(BYTE_ORDER_MARK));
    let mut reader = Reader {
        parser,
        anchors: HashMap::new(),
        repeated_bytes: 0,
    };
    Ok(reader.node(scalar, 0)?.unwrap_or_default())
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    repeated_bytes: usize,
}

impl Reader<'_> {
    /// `None` at the end of a collection or of the text.
    fn node(&mut self, scalar: Scalar, depth: usize) -> Result<Option<Value>, String> {
        let (event, position) = self
            .parser
            .next_token()
            .map_err(|error| error.to_string())?;
        let refuse = |what: &str| Err(format!("{what} at line {}", position.line()));
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH => return refuse("too deep a nesting"),
            Event::StreamStart | Event::DocumentStart => return self.node(scalar, depth),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned().unwrap_or_default();
                self.repeated_bytes += value.to_string().len();
                if self.repeated_bytes > MAX_REPEATED_BYTES {
                    return refuse("too many aliases");
                }
                (0, value)
            }
            Event::Scalar(text, style, anchor, _) => (anchor, scalar(text, style)),
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(scalar, depth + 1).transpose());
                (anchor, items.collect::<Result<_, _>>()?)
            }
            Event::MappingStart(anchor, _) => {
                let mut members = Map::new();
                while let Some(key) = self.node(|text, _| text.into(), depth + 1)? {
                    let Value::String(key) = key else {
                        return refuse("a key that is not text");
                    };
                    members.insert(key, self.node(scalar, depth + 1)?.unwrap_or_default());
                }
                (anchor, Value::Object(members))
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }
}

//! YAML as a tree of text. Scalars are not given types, because Ruby and Python would give them others.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::sys::text::BYTE_ORDER_MARK;

const MAX_DEPTH: usize = 32;
/// For all that anchors hold and aliases repeat.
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
        TScalarStyle::Plain if !text.contains('\n') => text.into(),
        _ => quoted(&text).into(),
    })
}

/// Writes a mapping from [`parse_verbatim`]. In block style, each plain scalar means what it meant.
pub fn render(document: &Value) -> String {
    block(document, 0).trim_start().to_owned() + "\n"
}

/// What follows a key's colon.
fn block(value: &Value, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let is_word =
        |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let member = |(key, value): (&String, _)| {
        let key = if is_word(key) { key } else { &quoted(key) };
        format!("\n{indent}{key}:{}", block(value, depth + 1))
    };
    let item = |value| format!("\n{indent}- {}", block(value, depth + 1).trim_start());
    match value {
        Value::Object(members) if !members.is_empty() => members.iter().map(member).collect(),
        Value::Array(items) if !items.is_empty() => items.iter().map(item).collect(),
        Value::String(scalar) => format!(" {scalar}"),
        empty => format!(" {empty}"),
    }
}

fn quoted(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_alphanumeric() || (' '..='~').contains(&c) => c.to_string(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// What a scalar from [`parse_verbatim`] says, unless it is null.
pub fn text(scalar: &Value) -> Option<&str> {
    Some(scalar.as_str()?.trim_matches('"')).filter(|text| !is_null(text))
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
        let is_alias = matches!(event, Event::Alias(_));
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH => return refuse("too deep a nesting"),
            Event::StreamStart | Event::DocumentStart => return self.node(scalar, depth),
            Event::Alias(anchor) => (0, self.anchors.get(&anchor).cloned().unwrap_or_default()),
            Event::Scalar(text, _, anchor, Some(tag)) if tag.suffix == "str" => {
                (anchor, scalar(text, TScalarStyle::DoubleQuoted))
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
                    match self.node(scalar, depth + 1)?.unwrap_or_default() {
                        defaults if key == "<<" => merge(&mut members, defaults),
                        value => _ = members.insert(key, value),
                    }
                }
                (anchor, Value::Object(members))
            }
            _ => return Ok(None),
        };
        if is_alias || anchor != 0 {
            self.repeated_bytes += value.to_string().len();
            if self.repeated_bytes > MAX_REPEATED_BYTES {
                return refuse("over 1 MiB in anchors and aliases");
            }
        }
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }
}

/// Adds the members that `defaults`, a mapping or a list of them, has and `members` lacks.
fn merge(members: &mut Map<String, Value>, defaults: Value) {
    match defaults {
        Value::Array(list) => list
            .into_iter()
            .for_each(|defaults| merge(members, defaults)),
        Value::Object(defaults) => defaults
            .into_iter()
            .for_each(|(key, value)| _ = members.entry(key).or_insert(value)),
        _ => {}
    }
}

//! YAML as a tree of text. Scalars are not given types, because Ruby and Python would give them others.

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::sys::text::BYTE_ORDER_MARK;

const MAX_DEPTH: usize = 32;

/// Each scalar is a string that holds its text.
pub fn parse(text: &str) -> Result<Value, String> {
    document(text, |text, _| text)
}

/// Each scalar is a string that holds it as YAML, so that writing it back keeps its type.
pub fn parse_verbatim(text: &str) -> Result<Value, String> {
    document(text, |text, style| match style {
        TScalarStyle::Plain => text,
        _ => Value::String(text).to_string(),
    })
}

type Scalar = fn(String, TScalarStyle) -> String;

fn document(text: &str, scalar: Scalar) -> Result<Value, String> {
    let mut parser = Parser::new_from_str(text.trim_start_matches(BYTE_ORDER_MARK));
    Ok(node(&mut parser, scalar, 0)?.unwrap_or_default())
}

/// `None` at the end of a collection or of the text.
fn node(
    parser: &mut Parser<std::str::Chars>,
    scalar: Scalar,
    depth: usize,
) -> Result<Option<Value>, String> {
    let (event, position) = parser.next_token().map_err(|error| error.to_string())?;
    let refuse = |what: &str| Err(format!("{what} at line {}", position.line()));
    Ok(Some(match event {
        _ if depth > MAX_DEPTH => return refuse("too deep a nesting"),
        Event::Alias(_) => return refuse("an alias"),
        Event::StreamStart | Event::DocumentStart => return node(parser, scalar, depth),
        Event::Scalar(text, style, ..) => Value::String(scalar(text, style)),
        Event::SequenceStart(..) => {
            std::iter::from_fn(|| node(parser, scalar, depth + 1).transpose())
                .collect::<Result<_, _>>()?
        }
        Event::MappingStart(..) => {
            let mut members = Map::new();
            while let Some(key) = node(parser, |text, _| text, depth + 1)? {
                let Value::String(key) = key else {
                    return refuse("a key that is not text");
                };
                members.insert(key, node(parser, scalar, depth + 1)?.unwrap_or_default());
            }
            Value::Object(members)
        }
        _ => return Ok(None),
    }))
}

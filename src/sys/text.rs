//! Keeps other people's text harmless.

use std::borrow::Cow;
use std::fmt::Display;

pub const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Spells out whatever could start a new line or drive a terminal.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !needs_escape(c) => escaped.push(c),
            '\0'..='\x7f' => escaped.extend((c as u8).escape_ascii().map(char::from)),
            _ => escaped.extend(c.escape_unicode()),
        }
    }
    Cow::Owned(escaped)
}

/// The same for serialized JSON, in which only ASCII's control characters are escaped already.
pub fn escape_json(json: String) -> String {
    let is_raw = |c: char| c != '\n' && needs_escape(c);
    if !json.contains(is_raw) {
        return json;
    }
    let spell = |c: char| {
        if is_raw(c) {
            format!("\\u{:04x}", c as u32)
        } else {
            c.to_string()
        }
    };
    json.chars().map(spell).collect()
}

fn needs_escape(c: char) -> bool {
    // The rest are Unicode's line separators, and its marks that reorder or hide text.
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}')
}

/// Cuts `text` to `limit` bytes, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub(3));
    format!("{}...", &text[..end])
}

/// Cuts `text`, which an error quotes or which quotes an input, to 160 bytes. Both ends stay.
pub fn abridge(text: &str) -> String {
    if text.len() <= 160 {
        return text.to_owned();
    }
    let (head, tail) = (
        text.floor_char_boundary(97),
        text.ceil_char_boundary(text.len() - 60),
    );
    format!("{}...{}", &text[..head], &text[tail..])
}

/// `: text`, or nothing.
pub fn after_colon(text: &Option<impl Display>) -> String {
    text.iter().map(|text| format!(": {text}")).collect()
}

/// `1 node`, `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\n\0"), r"a\x1b[2J\n\x00");
        assert_eq!(escape("\u{9b}\u{202e}"), r"\u{9b}\u{202e}");
        assert_eq!(escape("naïve \"x\""), "naïve \"x\"");
    }

    #[test]
    fn shortening_respects_characters() {
        assert_eq!(shorten("ééééé", 6), "é...");
        assert_eq!(shorten("abc", 3), "abc");
    }
}

//! Text that may quote the action or Chef, and so may hold a secret.
//!
//! Formatting or serializing it gives only the program's own words. The rest comes out only within
//! [`reveal`] or [`keep_both`], so no file and no stream gets it by accident.

use std::cell::Cell;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::sys::stream;
use crate::sys::text::shorten;

/// Follows the words that stand for a private text. A stored text with this in it is safe to pass on.
const NOTICE: &str = "(root sees more)";

#[derive(Clone, Eq, Deserialize)]
#[serde(from = "Stored")]
pub struct Sensitive {
    public: String,
    /// `None` if there is no more, or if this user cannot read it.
    private: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Public,
    Revealed,
    Both,
}

thread_local!(static FORM: Cell<Form> = const { Cell::new(Form::Public) });

fn in_form<T>(form: Form, render: impl FnOnce() -> T) -> T {
    let outer = FORM.replace(form);
    let rendered = render();
    FORM.set(outer);
    rendered
}

/// Renders the whole text, for the log.
pub fn reveal<T>(render: impl FnOnce() -> T) -> T {
    in_form(Form::Revealed, render)
}

/// As `reveal`, for the user who runs this command, unless the output goes to the journal.
pub fn show<T>(render: impl FnOnce() -> T) -> T {
    if stream::is_journal() {
        render()
    } else {
        reveal(render)
    }
}

/// Serializes both texts, for a worker's pipe or a file that only root can read.
pub fn keep_both<T>(serialize: impl FnOnce() -> T) -> T {
    in_form(Form::Both, serialize)
}

/// Whether a JSON document has left a private text out.
pub fn is_redacted(json: &[u8]) -> bool {
    str::from_utf8(json).is_ok_and(|text| text.contains(NOTICE))
}

impl Sensitive {
    /// Everyone may see `own_words`, and root sees `whole` in their place.
    pub fn new(own_words: impl fmt::Display, whole: impl Into<String>) -> Self {
        Self {
            public: format!("{own_words} {NOTICE}"),
            private: Some(whole.into()),
        }
    }

    /// A message of the program's own. What is sensitive within it stays so.
    pub fn of(message: impl fmt::Display) -> Self {
        let public = in_form(Form::Public, || message.to_string());
        let whole = reveal(|| message.to_string());
        Self {
            private: (whole != public).then_some(whole),
            public,
        }
    }

    /// What the user who runs this command may see.
    pub fn shown(&self) -> &str {
        if stream::is_journal() {
            &self.public
        } else {
            self.whole()
        }
    }

    /// As `shown`, but `None` where that would be only the stand-in.
    pub fn shown_if_private(&self) -> Option<&str> {
        if stream::is_journal() {
            None
        } else {
            self.private.as_deref()
        }
    }

    fn whole(&self) -> &str {
        self.private.as_deref().unwrap_or(&self.public)
    }

    pub fn shortened(&self, limit: usize) -> Self {
        Self {
            public: shorten(&self.public, limit),
            private: self.private.as_ref().map(|text| shorten(text, limit)),
        }
    }
}

impl PartialEq for Sensitive {
    fn eq(&self, other: &Self) -> bool {
        self.whole() == other.whole()
    }
}

impl fmt::Display for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if FORM.get() == Form::Revealed {
            self.whole()
        } else {
            &self.public
        })
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.public, f)
    }
}

impl Serialize for Sensitive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match FORM.get() {
            Form::Public => self.public.serialize(serializer),
            Form::Revealed => self.whole().serialize(serializer),
            Form::Both => (&self.public, &self.private).serialize(serializer),
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string")]
enum Stored {
    Text(String),
    Both(String, Option<String>),
}

impl From<Stored> for Sensitive {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Both(public, private) => Self { public, private },
            Stored::Text(public) => Self {
                public,
                private: None,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scope_lets_the_private_text_out() {
        let inner = Sensitive::new("it failed", "secret");
        let text = Sensitive::of(format_args!("v2: {inner}"));
        let forms = || format!("{text} {}", serde_json::to_string(&text).unwrap());
        assert_eq!(reveal(forms), r#"v2: secret "v2: secret""#);
        assert!(!format!("{} {text:?}", forms()).contains("secret"));
        let both = keep_both(|| serde_json::to_string(&text).unwrap());
        let copy: Sensitive = serde_json::from_str(&both).unwrap();
        assert_eq!(
            (copy.to_string(), copy.whole()),
            ("v2: it failed (root sees more)".to_owned(), "v2: secret")
        );
    }
}

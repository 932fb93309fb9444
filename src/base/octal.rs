//! The kernel's mount table and /etc/fstab spell white space and backslashes in octal.

const ESCAPES: [(&str, &str); 4] = [
    (r"\040", " "),
    (r"\011", "\t"),
    (r"\012", "\n"),
    (r"\134", r"\"),
];

pub fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.to_owned();
    }
    (ESCAPES.iter()).fold(field.to_owned(), |text, (octal, plain)| {
        text.replace(octal, plain)
    })
}

pub fn escape(text: &str) -> String {
    (ESCAPES.iter()).rfold(text.to_owned(), |field, (octal, plain)| {
        field.replace(plain, octal)
    })
}

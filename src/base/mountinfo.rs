//! The kernel's mount table, as `/proc/self/mountinfo` has it.

#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub id: u64,
    pub parent: u64,
    /// The directory of the filesystem that is mounted: `/`, unless it is a bind mount.
    pub subtree: &'a str,
    pub point: PathBuf,
    pub filesystem_type: &'a str,
    pub source: &'a str,
    pub options: &'a str,
}

pub fn parse(text: &str) -> Result<Vec<Row<'_>>, String> {
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines().zip(1..);
    (lines.filter(|(line, _)| !line.trim().is_empty()))
        .map(|(line, number)| row(line).ok_or_else(|| format!("line {number} is not a mount")))
        .collect()
}

fn row(line: &str) -> Option<Row<'_>> {
    let mut fields = line.split(' ');
    Some(Row {
        id: fields.next()?.parse().ok()?,
        parent: fields.next()?.parse().ok()?,
        subtree: fields.nth(1)?,
        point: octal::unescape(fields.next()?).into(),
        filesystem_type: fields.find(|it| *it == "-").and(fields.next())?,
        source: fields.next()?,
        options: fields.next().unwrap_or_default(),
    })
}

use std::path::PathBuf;

use super::octal;
use super::text::BYTE_ORDER_MARK;

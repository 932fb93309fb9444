//! Slurm host lists, such as `q1-st-cr[1-2]-[01-16,20]`.
//!
//! The crates for this either drop zero padding or expand a list before its size can be checked.

use std::fmt::Write;

use crate::common::node_name::{self, NodeName, NotANodeName};
use crate::sys::text::shorten;

pub const MAX_NAMES: u64 = 1_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostListError {
    #[error("the brackets in {0:?} do not pair up")]
    Brackets(String),
    #[error("{0:?} is not a number or a rising range of numbers")]
    Range(String),
    #[error("it has more than {MAX_NAMES} names")]
    TooMany,
    #[error("it names no node")]
    Empty,
    #[error(transparent)]
    Name(#[from] NotANodeName),
}

/// The distinct names in `text`, in natural order. Commas and white space separate entries.
pub fn expand(text: &str) -> Result<Vec<NodeName>, HostListError> {
    // Check everything first, so that a bad list is refused before it takes any time or memory.
    let mut total = 0u64;
    for entry in entries(text) {
        if entry.matches(',').count() as u64 >= MAX_NAMES {
            return Err(HostListError::TooMany);
        }
        let pattern = Pattern::parse(entry)?;
        pattern.longest_name()?;
        total = total.saturating_add(pattern.count());
        if total > MAX_NAMES {
            return Err(HostListError::TooMany);
        }
    }
    let mut names = Vec::new();
    for entry in entries(text) {
        names.extend(Pattern::parse(entry)?.names()?);
    }
    names.sort();
    names.dedup();
    if names.is_empty() {
        return Err(HostListError::Empty);
    }
    Ok(names)
}

fn entries(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let separates = move |c: char| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == '\n' || (!in_brackets && (c == ',' || c.is_whitespace()))
    };
    text.split(separates).filter(|entry| !entry.is_empty())
}

struct Pattern<'a> {
    /// Each bracket, with the text before it.
    brackets: Vec<(&'a str, Vec<Range>)>,
    suffix: &'a str,
}

struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl<'a> Pattern<'a> {
    fn parse(entry: &'a str) -> Result<Self, HostListError> {
        let unpaired = || HostListError::Brackets(shorten(entry, 80));
        let (mut brackets, mut rest) = (Vec::new(), entry);
        while let Some((before, opened)) = rest.split_once('[') {
            let (ranges, after) = opened.split_once(']').ok_or_else(unpaired)?;
            let ranges = ranges.split(',').map(Range::parse);
            brackets.push((before, ranges.collect::<Result<_, _>>()?));
            rest = after;
            if brackets.len() > node_name::MAX_BYTES {
                return Err(unpaired());
            }
        }
        if rest.contains(']') {
            return Err(unpaired());
        }
        Ok(Self {
            brackets,
            suffix: rest,
        })
    }

    fn count(&self) -> u64 {
        let size = |range: &Range| (range.last - range.first).saturating_add(1);
        let choices = |ranges: &[Range]| ranges.iter().map(size).fold(0, u64::saturating_add);
        let per_bracket = self.brackets.iter().map(|(_, ranges)| choices(ranges));
        per_bracket.fold(1, u64::saturating_mul)
    }

    /// If this is a node name, so are all the others.
    fn longest_name(&self) -> Result<NodeName, NotANodeName> {
        let mut name = String::new();
        for (before, ranges) in &self.brackets {
            let numbers = ranges.iter().map(|range| range.spell(range.last));
            name.extend([
                before,
                numbers.max_by_key(String::len).unwrap_or_default().as_str(),
            ]);
        }
        (name + self.suffix).try_into()
    }

    fn names(&self) -> Result<Vec<NodeName>, NotANodeName> {
        let (mut names, mut text) = (vec![String::new()], String::new());
        for (before, ranges) in &self.brackets {
            text.push_str(before);
            let numbers: Vec<_> = ranges
                .iter()
                .flat_map(|range| (range.first..=range.last).map(|number| range.spell(number)))
                .collect();
            // A bracket with one number is only text, and must not cost a pass over all the names.
            if let [only] = &numbers[..] {
                text.push_str(only);
                continue;
            }
            let text = &std::mem::take(&mut text);
            names = names
                .iter()
                .flat_map(|stem| {
                    numbers
                        .iter()
                        .map(move |number| format!("{stem}{text}{number}"))
                })
                .collect();
        }
        names
            .into_iter()
            .map(|stem| (stem + &text + self.suffix).try_into())
            .collect()
    }
}

impl Range {
    fn spell(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn parse(text: &str) -> Result<Self, HostListError> {
        let text = text.trim();
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let width = first.len();
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self { first, last, width }),
            _ => Err(HostListError::Range(shorten(text, 80))),
        }
    }
}

fn number(digits: &str) -> Option<u64> {
    let plain = digits.len() < 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    if plain { digits.parse().ok() } else { None }
}

/// Whether a list that [`fold`] made has `name`. It expands nothing, because a held tick asks this.
pub fn folded_contains(list: &str, name: &NodeName) -> bool {
    let has = |pattern: Pattern| match &pattern.brackets[..] {
        [(prefix, ranges)] => name.as_str().strip_prefix(prefix).is_some_and(|digits| {
            number(digits).is_some_and(|n| {
                ranges.iter().any(|range| {
                    (range.first..=range.last).contains(&n) && range.spell(n) == digits
                })
            })
        }),
        _ => pattern.suffix == name.as_str(),
    };
    entries(list).flat_map(Pattern::parse).any(has)
}

/// Folds names, given in natural order, on their trailing numbers: one entry for each prefix.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a NodeName>) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<Range>)> = Vec::new();
    for name in names.into_iter().map(NodeName::as_str) {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let Ok(next) = Range::parse(&name[prefix.len()..]) else {
            groups.push((name, Vec::new()));
            continue;
        };
        match groups.last_mut() {
            Some((last, ranges)) if *last == prefix && !ranges.is_empty() => append(ranges, next),
            _ => groups.push((prefix, vec![next])),
        }
    }
    groups
        .iter()
        .map(|(prefix, ranges)| render(prefix, ranges))
        .collect()
}

fn append(ranges: &mut Vec<Range>, next: Range) {
    let digits = next.first.checked_ilog10().unwrap_or(0) as usize + 1;
    match ranges.last_mut() {
        Some(range) if range.last + 1 == next.first && range.width.max(digits) == next.width => {
            range.last = next.last;
        }
        _ => ranges.push(next),
    }
}

fn render(prefix: &str, ranges: &[Range]) -> String {
    let mut numbers = String::new();
    for &Range { first, last, width } in ranges {
        let comma = if numbers.is_empty() { "" } else { "," };
        let _ = write!(numbers, "{comma}{first:0width$}");
        if last > first {
            let _ = write!(numbers, "-{last:0width$}");
        }
    }
    if numbers.contains([',', '-']) {
        format!("{prefix}[{numbers}]")
    } else {
        format!("{prefix}{numbers}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> String {
        let names = expand(text).unwrap();
        names
            .iter()
            .map(NodeName::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn padding_and_several_brackets_expand() {
        assert_eq!(expanded("n[08-10,3],login"), "login n3 n08 n09 n10");
        assert_eq!(expanded("r[1-2]n[1-2]x"), "r1n1x r1n2x r2n1x r2n2x");
        assert_eq!(expanded("a\r\n\r\nb a\n"), "a b");
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in [
            "", "n[", "n]", "n[]", "n[2-1]", "n[a]", "n[[1]]", "../n[1]", "n[+1]",
        ] {
            assert!(expand(text).is_err(), "{text}");
        }
        let too_long = format!("n[1-1000000]{}", "[1]".repeat(239));
        assert!(matches!(expand(&too_long), Err(HostListError::Name(_))));
        for text in [
            "n[0-1000000]",
            "n[1-1001]x[1-1000]",
            "a[0-9999999999999999999]b[1-9]",
        ] {
            assert_eq!(expand(text), Err(HostListError::TooMany));
        }
    }

    #[test]
    fn folding_gives_slurm_syntax() {
        let names = expand("q1-st-cr1-[4,7,8],n[9-11],p[098-100],solo1,head").unwrap();
        assert_eq!(
            fold(&names).join(","),
            "head,n[9-11],p[098-100],q1-st-cr1-[4,7-8],solo1"
        );
    }

    #[test]
    fn folding_then_expanding_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut name = || -> String {
                let length = random.usize(1..5);
                (0..length)
                    .map(|_| random.choice(['n', '0', '1', '2', '9', '-']).unwrap())
                    .collect()
            };
            let names = expand(&(0..30).map(|_| name()).collect::<Vec<_>>().join(",")).unwrap();
            let list = fold(&names).join(",");
            assert_eq!(expand(&list).unwrap(), names);
            for probe in (0..30).flat_map(|_| name().parse()).chain(names.clone()) {
                assert_eq!(folded_contains(&list, &probe), names.contains(&probe));
            }
        }
    }
}

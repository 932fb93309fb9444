//! Tells one fault from another: causes that differ only in what varies from node to node are one.

use std::collections::HashMap;

use crate::common::node_name::NodeName;

/// Nodes with one fault, and the cause as the first of them gave it.
pub struct CauseGroup<'a, T> {
    pub example: &'a str,
    pub members: Vec<T>,
}

/// The groups are in the order of their first members.
pub fn group<'a, T>(
    items: impl IntoIterator<Item = (&'a NodeName, &'a str, T)>,
) -> Vec<CauseGroup<'a, T>> {
    let (mut groups, mut positions) = (Vec::new(), HashMap::new());
    for (node, cause, member) in items {
        let position = *positions
            .entry(shape(cause, node.as_str()))
            .or_insert_with(|| {
                groups.push(CauseGroup {
                    example: cause,
                    members: Vec::new(),
                });
                groups.len() - 1
            });
        groups[position].members.push(member);
    }
    groups
}

/// The cause, with `*` for each word that names the node, an address, a process, a time or a temporary file.
fn shape(cause: &str, node: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    let (mut shape, mut previous, mut in_temporary_path) = (String::new(), "", false);
    let mut rest = cause;
    while let Some(start) = rest.find(|c: char| c.is_ascii_alphanumeric()) {
        let (gap, tail) = rest.split_at(start);
        let length = tail.find(|c| !is_in_word(c)).unwrap_or(tail.len());
        let word = tail[..length].trim_end_matches(['.', ':', '-', '_']);
        rest = &tail[word.len()..];
        in_temporary_path = gap.starts_with('/') && (in_temporary_path || previous == "tmp");
        let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
        // As in `sshd[123]`, and in a shell's `line 3: 123 Killed`.
        let is_pid = is_number
            && ((gap == "[" && rest.starts_with(']'))
                || ["pid", "process", "group", "port", "client"]
                    .contains(&previous.to_lowercase().as_str())
                || ["Killed", "Terminated", "Segmentation"]
                    .iter()
                    .any(|signal| rest.trim_start().starts_with(signal)));
        let is_duration = word.starts_with(|c: char| c.is_ascii_digit())
            && (word.ends_with("ms")
                || (word.contains('.') && (word.ends_with('s') || rest.starts_with(" s"))));
        let is_milliseconds = is_number && gap == "," && previous.contains(':');
        let is_random = in_temporary_path
            && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
        shape.push_str(gap);
        if is_pid || is_duration || is_milliseconds || is_random || is_address_or_time(word) {
            shape.push('*');
        } else {
            shape.extend(word.split_inclusive(':').map(|part| mask(part, node)));
        }
        previous = word;
    }
    shape + rest
}

fn is_address_or_time(word: &str) -> bool {
    let made_of = |others: &str| {
        word.chars()
            .all(|c| c.is_ascii_digit() || others.contains(c))
    };
    let count = |c| word.matches(c).count();
    let is_ipv6 = count(':') >= 2 && made_of("abcdef:");
    is_ipv6
        || (made_of(".:") && count('.') == 3)
        || (made_of("-:.TZ") && (count(':') >= 1 || count('-') == 2))
}

fn mask(word: &str, node: &str) -> String {
    let (word, colon) = word
        .strip_suffix(':')
        .map_or((word, ""), |bare| (bare, ":"));
    let is_hex = |text: &str, length| {
        text.len() >= length
            && text
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
    };
    let is_temporary = ["tmp.", ".tmp", "chef-script", "chef-rest"]
        .iter()
        .any(|mark| word.contains(mark))
        || (word.starts_with("tmp") && word.len() >= 9);
    if word == node || is_temporary || is_address_or_time(word) {
        return format!("*{colon}");
    }
    let varies = |label: &str| {
        label == node
            || ["i-", "eni-", "ip-", "0x"].iter().any(|prefix| label.strip_prefix(prefix).is_some_and(|digits| is_hex(digits, 7)))
            // A request's id, or a hash.
            || is_hex(label, 32)
    };
    let labels: Vec<_> = word
        .split('.')
        .map(|label| if varies(label) { "*" } else { label })
        .collect();
    labels.join(".") + colon
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_varies_from_node_to_node_makes_no_difference() {
        for (a, b) in [
            (
                "n1: denied for n1.cluster.local.",
                "n22: denied for n22.cluster.local.",
            ),
            (
                "role/c/i-0123456789abcde01 is not authorized",
                "role/c/i-0fedcba9876543210 is not authorized",
            ),
            (
                "10.0.1.7:2049 refused ip-10-0-3-4.ec2.internal",
                "10.0.22.170:2049 refused ip-10-0-30-41.ec2.internal",
            ),
            (
                "from fe80::1:2 (client:10.0.0.1)",
                "from fe80::a:b3 (client:10.0.0.22)",
            ),
            (
                "process 12 (mount), pid=7, sshd[31]",
                "process 3456 (mount), pid=88, sshd[4]",
            ),
            ("x.sh: line 3: 123 Killed", "x.sh: line 3: 45678 Killed"),
            (
                "2026-02-03 10:01:07,123 took 1.52s at 2026-02-03T10:01:07Z",
                "2026-02-04 11:00:59,007 took 12.1s at 2026-02-04T01:02:03Z",
            ),
            (
                "/tmp/chef-script20260203-41-x1: /tmp/tmp.Ab3/f",
                "/tmp/chef-script20260203-977-zz: /tmp/tmp.qrs/f",
            ),
            (
                "(Request ID: 0f8fad5b-d9cb-469f-a165-70867728950e)",
                "(Request ID: 7c9e6679-7425-40de-944b-e07fc1f90ae7)",
            ),
        ] {
            assert_eq!(shape(a, "n1"), shape(b, "n22"));
        }
    }

    #[test]
    fn the_substance_does() {
        for (a, b) in [
            ("mount[/data1]: denied", "mount[/data2]: denied"),
            ("mount[/tmp]: denied", "mount[/tmp]: timed out"),
            (
                "cannot mount fs-0123456789abcdef0:/",
                "cannot mount fs-0fedcba9876543210:/",
            ),
            (
                "action exited with status 1",
                "action exited with status 32",
            ),
            ("[Errno 2] é", "[Errno 13] é"),
            ("Chef applied v1, not v3", "Chef applied v2, not v3"),
            ("needs 2.15.6", "needs 2.12.9"),
        ] {
            assert_ne!(shape(a, "n1"), shape(b, "n1"));
        }
    }
}

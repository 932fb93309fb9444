//! Whether Slurm runs a prolog when it allocates the node, and not at the job's first step there.

use std::collections::VecDeque;
use std::path::Path;

use crate::sys::text::BYTE_ORDER_MARK;

/// `Alloc`, and the flags that imply it.
const AT_ALLOCATION: [&str; 6] = [
    "Alloc",
    "Contain",
    "X11",
    "RunInJob",
    "NoHold",
    "ForceRequeueOnFail",
];
const MOST_FILES: usize = 1000;

pub const REMEDY: &str = "while no job with several nodes runs, set `CustomSlurmSettings: [{PrologFlags: Alloc}]`, without DeferBatch, in the cluster's configuration";

/// `read` gives the text of `slurm.conf` at `path`, and of the files that it includes. The last setting wins.
pub fn in_files<E>(path: &Path, read: impl Fn(&Path) -> Result<String, E>) -> Result<bool, E> {
    let mut pending = VecDeque::from(lines(&read(path)?));
    let (mut files, mut cluster_name, mut is_set) = (1, String::new(), false);
    while files < MOST_FILES
        && let Some(line) = pending.pop_front()
    {
        let mut words = line.split_whitespace();
        if words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case("include"))
            && let Some(name) = words.next()
        {
            let included = read(
                &path
                    .with_file_name("")
                    .join(name.replace("%c", &cluster_name)),
            )?;
            for line in lines(&included).into_iter().rev() {
                pending.push_front(line);
            }
            files += 1;
        } else {
            is_set = in_line(&line).unwrap_or(is_set);
            cluster_name = value_of("ClusterName", &line)
                .unwrap_or(cluster_name)
                .to_lowercase();
        }
    }
    Ok(is_set)
}

/// From `scontrol show config`.
pub fn in_answer(text: &str) -> bool {
    text.lines().find_map(in_line).unwrap_or(false)
}

fn lines(text: &str) -> Vec<String> {
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines();
    let plain = lines.map(|line| line.split('#').next().unwrap_or(line).trim().to_owned() + "\n");
    plain
        .collect::<String>()
        .replace("\\\n", "")
        .lines()
        .map(str::to_owned)
        .collect()
}

fn in_line(line: &str) -> Option<bool> {
    let flags = value_of("PrologFlags", line)?;
    Some(flags.split(',').any(|flag| {
        AT_ALLOCATION
            .iter()
            .any(|known| known.eq_ignore_ascii_case(flag))
    }))
}

fn value_of(wanted: &str, line: &str) -> Option<String> {
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut settings = line
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    let (_, value) = settings.rfind(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
    Some(value.trim_matches('"').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_setting_wins_through_includes() {
        let read = |text: &str| {
            in_files("/etc/slurm.conf".as_ref(), |path| {
                match path.to_str().unwrap() {
                    "/etc/slurm.conf" => Ok(text.to_owned()),
                    "/etc/pcluster/on.conf" => {
                        Ok("prologflags = Serial,\\\r\ncontain # why\r\n".to_owned())
                    }
                    _ => Err(()),
                }
            })
        };
        for (text, expected) in [
            ("\u{feff}PrologFlags=Alloc", Ok(true)),
            ("#PrologFlags=Alloc\nProlog=/Alloc", Ok(false)),
            ("PrologFlags=Serial\nINCLUDE pcluster/on.conf\n", Ok(true)),
            (
                "include /etc/pcluster/on.conf\nA=b PrologFlags=DeferBatch\n",
                Ok(false),
            ),
            ("PrologFlags=Alloc\nInclude gone.conf", Err(())),
            ("Include slurm.conf", Ok(false)),
            ("ClusterName=ON\nInclude pcluster/%c.conf ignored", Ok(true)),
            ("Include pcluster/*.conf", Err(())),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
        assert!(
            in_answer("PrologFlags             = Alloc,Contain\n")
                && !in_answer("PrologFlags = (null)")
        );
    }
}

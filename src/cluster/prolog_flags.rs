//! Whether Slurm runs a prolog when it allocates the node, and not at the job's first step there.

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

/// `read` gives the text of `slurm.conf` at `path`, and of the files that it includes.
pub fn in_files<E>(path: &Path, read: impl Fn(&Path) -> Result<String, E>) -> Result<bool, E> {
    let lines_of = |path: &Path| read(path).map(|text| lines(&text));
    let (mut pending, mut files) = (lines_of(path)?, 1);
    // The last setting wins, so this reads from the end.
    while files < MOST_FILES
        && let Some(line) = pending.pop()
    {
        match line.split_once(char::is_whitespace) {
            Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                pending.extend(lines_of(&path.with_file_name("").join(name.trim()))?);
                files += 1;
            }
            _ => {
                if let Some(is_set) = in_line(&line) {
                    return Ok(is_set);
                }
            }
        }
    }
    Ok(false)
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
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut settings = line
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    let (_, flags) = settings.rfind(|(key, _)| key.eq_ignore_ascii_case("PrologFlags"))?;
    let mut flags = flags.trim_matches('"').split(',');
    Some(flags.any(|flag| {
        AT_ALLOCATION
            .iter()
            .any(|known| known.eq_ignore_ascii_case(flag))
    }))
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
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
        assert!(
            in_answer("PrologFlags             = Alloc,Contain\n")
                && !in_answer("PrologFlags = (null)")
        );
    }
}

//! Slurm's settings for its hooks, from `slurm.conf` or from `scontrol show config`.

use std::path::Path;

use serde::{Deserialize, Serialize};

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

/// The lines of Slurm's configuration, in the order in which it reads them.
#[derive(Serialize, Deserialize)]
pub struct SlurmConf(Vec<String>);

impl SlurmConf {
    pub fn parse(text: &str) -> Self {
        Self(lines(text))
    }

    /// `read` gives the text of `slurm.conf` at `path`, and of the files that it includes.
    pub fn of_files<E>(path: &Path, read: impl Fn(&Path) -> Result<String, E>) -> Result<Self, E> {
        let (mut conf, mut pending, mut files) = (Self(Vec::new()), lines(&read(path)?), 1);
        pending.reverse();
        while files < MOST_FILES
            && let Some(line) = pending.pop()
        {
            let mut words = line.split_whitespace();
            if words
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("include"))
                && let Some(name) = words.next()
            {
                let cluster_name = conf.values("ClusterName").pop().unwrap_or_default();
                let included = path
                    .with_file_name("")
                    .join(name.replace("%c", &cluster_name.to_lowercase()));
                pending.extend(lines(&read(&included)?).into_iter().rev());
                files += 1;
            } else {
                conf.0.push(line);
            }
        }
        Ok(conf)
    }

    pub fn values(&self, key: &str) -> Vec<String> {
        self.0
            .iter()
            .filter_map(|line| value_of(key, line))
            .collect()
    }

    /// Whether Slurm runs a prolog when it allocates the node, and not at the job's first step there.
    pub fn runs_prologs_at_allocation(&self) -> bool {
        let flags = self.values("PrologFlags").pop().unwrap_or_default();
        flags.split(',').any(|flag| {
            AT_ALLOCATION
                .iter()
                .any(|known| known.eq_ignore_ascii_case(flag))
        })
    }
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
            SlurmConf::of_files("/etc/slurm.conf".as_ref(), |path| {
                match path.to_str().unwrap() {
                    "/etc/slurm.conf" => Ok(text.to_owned()),
                    "/etc/pcluster/on.conf" => {
                        Ok("prologflags = Serial,\\\r\ncontain # why\r\n".to_owned())
                    }
                    _ => Err(()),
                }
            })
            .map(|conf| conf.runs_prologs_at_allocation())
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
        let in_answer = |text| SlurmConf::parse(text).runs_prologs_at_allocation();
        assert!(
            in_answer("PrologFlags             = Alloc,Contain\n")
                && !in_answer("PrologFlags = (null)")
        );
    }
}

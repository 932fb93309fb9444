//! The failed task in the output of an action that runs Ansible.

use crate::base::text::shorten;

/// Ansible names the task, then says how it failed, and ends with a recap that explains nothing.
#[derive(Clone, Default)]
pub struct AnsibleFailure {
    task: String,
    pub cause: Option<String>,
}

impl AnsibleFailure {
    pub fn read_line(&mut self, line: &str) {
        let is_failure = (line.starts_with("fatal: [") || line.starts_with("failed: ["))
            && line.contains(" => ");
        if line.starts_with("TASK [") || line.starts_with("RUNNING HANDLER [") {
            self.task = shorten(line.trim_end().trim_end_matches(['*', ' ']), 160);
        } else if let Some((_, result)) = line.split_once(" => ").filter(|_| is_failure) {
            let parsed: serde_json::Value = serde_json::from_str(result).unwrap_or_default();
            let said = ["stderr", "msg"]
                .into_iter()
                .find_map(|key| parsed[key].as_str().filter(|it| !it.is_empty()));
            self.cause = Some(shorten(
                &format!("{}: {}", self.task, said.unwrap_or(result)),
                512,
            ));
        } else if line.trim() == "...ignoring"
            || (line.contains(" unreachable=0 ") && line.contains(" failed=0 "))
        {
            self.cause = None;
        }
    }
}

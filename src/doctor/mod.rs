//! `doctor`. It changes nothing.

mod files;
mod finding;
mod health;
mod hooks;
mod permissions;
mod storage;
mod templates;
mod units;

use std::fmt::Write;

use serde::Serialize;

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::error::{Exit, Result};
use crate::common::flags::SettingFlags;
use crate::common::json::Format;
use crate::common::output;
use crate::common::settings::Settings;
use crate::doctor::finding::{Finding, Grade, failed, ok};
use crate::sys::text::escape;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

pub fn run(flags: &SettingFlags, json: bool) -> Result<Exit> {
    let checks = examine(flags);
    if json {
        output::json(&serde_json::json!({ "format": Format, "checks": checks }))?;
    } else {
        output::lines(&render(&checks))?;
    }
    let any_failed = checks
        .iter()
        .any(|check| check.finding.result == Grade::Failed);
    Ok(Exit::success_if(!any_failed))
}

fn examine(flags: &SettingFlags) -> Vec<Check> {
    let (settings, config_error) = Settings::load_leniently(flags);
    let cx = &Context::new(settings);
    let file = cx.settings.config_file.display();
    let config = match config_error {
        Some(error) => failed(
            error,
            "correct the file; no tick runs until then, and the checks below use what can be read of it",
        ),
        None if cx.settings.config_file.exists() => ok(format_args!("{file} is valid")),
        None => ok(format_args!("{file} is absent, so the defaults apply")),
    };
    let own = dna::read_or_empty(cx);
    let mut findings = vec![("config", config)];
    if let Some(problem) = dna::problem(cx) {
        findings.push((
            "own-dna",
            failed(
                problem,
                "copy it from another node of the same kind, or replace this node",
            ),
        ));
    }
    findings.extend(storage::check(cx, &own));
    // On hung storage, each further look would cost another timeout.
    let has_storage = (findings.iter())
        .any(|(name, finding)| *name == "trigger" && finding.result != Grade::Failed);
    findings.push(("slurm", hooks::check(cx)));
    if own.is_head_node() {
        if has_storage {
            findings.extend(health::fleet(cx));
            findings.push(("dna", templates::check(cx)));
        }
        findings.push(("timer", units::no_timer(cx)));
    } else {
        findings.extend(files::action(cx, &own));
        findings.extend(files::local_state(cx));
        findings.extend(files::mounts(cx));
        if has_storage {
            findings.push(("state", health::node(cx)));
        }
        if let Some(path) = &cx.settings.metrics_file {
            findings.push(("metrics", files::metrics(path)));
        }
        findings.extend([
            ("timer", units::timer(cx)),
            ("schedule", units::schedule(cx)),
            ("exec-start", units::exec_start(cx)),
        ]);
    }
    findings.push(("log", files::log(cx)));
    findings
        .into_iter()
        .map(|(name, finding)| Check { name, finding })
        .collect()
}

fn render(checks: &[Check]) -> String {
    let mut text = String::new();
    for Check { name, finding } in checks {
        let (word, style) = match finding.result {
            Grade::Ok => ("ok", output::GOOD),
            Grade::Warning => ("warning", output::WAITING),
            Grade::Failed => ("failed", output::BAD),
        };
        let _ = writeln!(
            text,
            "{style}{word:<7}{style:#}  {name:<19}  {}",
            escape(&finding.detail)
        );
        if !finding.remedy.is_empty() {
            let _ = writeln!(text, "{:30}Remedy: {}", "", escape(&finding.remedy));
        }
    }
    text
}

//! `doctor`. It changes nothing.

mod files;
mod hooks;
pub mod inspect;
mod storage;
mod templates;
mod units;

use std::fmt::{Display, Write};

use serde::Serialize;

use crate::base::format::Format;
use crate::base::text::escape;
use crate::config::Settings;
use crate::config::flags::SettingFlags;
use crate::dna;
use crate::error::{Exit, Result};
use crate::fleet::rules::census::Expected;
use crate::fleet::survey::Survey;
use crate::output;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    result: Grade,
    detail: String,
    remedy: String,
}

type Findings = Vec<(&'static str, Finding)>;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

fn ok(detail: impl Display) -> Finding {
    Finding {
        result: Grade::Ok,
        detail: detail.to_string(),
        remedy: String::new(),
    }
}

fn warning(detail: impl Display, remedy: impl Display) -> Finding {
    Finding {
        result: Grade::Warning,
        detail: detail.to_string(),
        remedy: remedy.to_string(),
    }
}

fn failed(detail: impl Display, remedy: impl Display) -> Finding {
    Finding {
        result: Grade::Failed,
        ..warning(detail, remedy)
    }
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
    Ok(Exit::unless_failed(!any_failed))
}

fn examine(flags: &SettingFlags) -> Vec<Check> {
    let (settings, config_error) = Settings::load_leniently(flags);
    let file = settings.config_file.display();
    let config = match config_error {
        Some(error) => failed(
            error,
            "correct the file; no tick runs until then, and the checks below use what can be read of it",
        ),
        None if settings.config_file.exists() => ok(format_args!("{file} is valid")),
        None => ok(format_args!("{file} is absent, so the defaults apply")),
    };
    let own = dna::own::read_or_empty(&settings);
    let mut findings = vec![("config", config)];
    findings.extend(storage::check(&settings, &own));
    // On hung storage, each further look would cost another timeout.
    let has_storage =
        (findings.iter()).any(|(name, it)| *name == "trigger" && it.result != Grade::Failed);
    let look = || {
        Survey::new(&settings, Expected::Reporting, false)
            .look()
            .ok()
    };
    let fleet = (has_storage && own.is_head_node()).then(look).flatten();
    findings.extend(
        fleet
            .as_ref()
            .and_then(storage::old_reports)
            .map(|it| ("old-reports", it)),
    );
    findings.push(("slurm", hooks::check(&settings, fleet.as_ref())));
    if own.is_head_node() {
        findings.extend(has_storage.then(|| ("dna", templates::check(&settings))));
        findings.push(("timer", units::no_timer(&settings)));
    } else {
        findings.extend(files::action(&settings, &own));
        findings.extend(files::local_state(&settings));
        findings.extend(files::mounts(&settings).map(|it| ("mounts", it)));
        findings.extend([
            ("timer", units::timer(&settings)),
            ("exec-start", units::exec_start(&settings)),
        ]);
    }
    findings.push(("log", files::log(&settings)));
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

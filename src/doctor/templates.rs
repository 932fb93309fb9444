//! `doctor`'s check of the dna files that the head node shares. It calls no AWS.

use super::{Finding, failed, ok, warning};
use crate::base::text::counted;
use crate::config::Settings;
use crate::dna;
use crate::dna::shared::SharedDna;
use crate::error::Result;
use crate::shared::trigger;

pub fn check(settings: &Settings) -> Finding {
    examine(settings).unwrap_or_else(|error| failed(error, "mend shared storage first"))
}

fn examine(settings: &Settings) -> Result<Finding> {
    let Some(version) = trigger::read(settings)?.version else {
        return Ok(ok("nothing is published, so no dna file is needed"));
    };
    let templates = match dna::shared::templates(settings)? {
        Ok(templates) => templates,
        Err(problem) => {
            return Ok(warning(
                format_args!("the dna files were not checked: {problem}"),
                "`pcluster update-cluster` writes that file; a custom action needs none",
            ));
        }
    };
    let problem = |found| match found {
        SharedDna::Complete(_) => None,
        SharedDna::NotYet(problem) => Some(problem),
    };
    let mut problems = Vec::new();
    for template in &templates {
        problems.extend(match &template.arguments {
            Ok(_) => problem(dna::shared::read_version(
                settings,
                &dna::shared::template_path(settings, &template.name),
                &version,
            )?),
            Err(cause) => Some(format!("{}: {cause}", template.name)),
        });
    }
    problems.extend(problem(dna::shared::read(
        settings,
        &dna::shared::extra_path(settings),
    )?));
    Ok(if problems.is_empty() {
        ok(format_args!(
            "the dna of {version} is shared for {}",
            counted(templates.len(), "launch template")
        ))
    } else {
        failed(
            problems.join("; "),
            "pcluster-check-update dna share, unless the update has failed and is about to be rolled back",
        )
    })
}

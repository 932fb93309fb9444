//! `doctor`'s check of the dna files that the head node shares. It calls no AWS.

use crate::cluster::shared_dna;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::trigger;
use crate::doctor::finding::{Finding, failed, ok, warning};
use crate::head::launch_templates;
use crate::sys::text::counted;

pub fn check(cx: &Context) -> Finding {
    examine(cx).unwrap_or_else(|error| failed(error, "repair shared storage first"))
}

fn examine(cx: &Context) -> Result<Finding> {
    let Some(version) = trigger::read(cx)?.version else {
        return Ok(ok("nothing is published, so no dna file is needed"));
    };
    if shared_dna::has_update_failed(cx)? {
        return Ok(warning(
            "update_failed_marker exists, so ParallelCluster may have deleted the dna files on purpose",
            "wait for its rollback to end",
        ));
    }
    let templates = match launch_templates::read_list(cx)? {
        Ok(templates) => templates,
        Err(problem) => {
            return Ok(warning(
                format_args!("the dna files were not checked: {problem}"),
                "`pcluster update-cluster` writes that file; a custom action needs none",
            ));
        }
    };
    let mut problems = Vec::new();
    for template in &templates {
        problems.extend(match &template.arguments {
            Ok(_) => shared_dna::read_version(
                cx,
                &shared_dna::template_path(cx, &template.name),
                &version,
            )?
            .problem(),
            Err(cause) => Some(format!("{}: {cause}", template.name)),
        });
    }
    problems.extend(shared_dna::read(cx, &shared_dna::extra_path(cx))?.problem());
    Ok(if problems.is_empty() {
        ok(format_args!(
            "the dna of {version} is shared for {}",
            counted(templates.len(), "launch template")
        ))
    } else {
        failed(problems.join("; "), "pcluster-check-update dna share")
    })
}

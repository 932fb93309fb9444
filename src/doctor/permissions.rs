//! Whoever can write a file, or replace it in a directory above, decides what root runs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::common::context::Context;
use crate::doctor::finding::{Finding, failed, in_worker, ok};
use crate::sys::file;

pub fn check(cx: &Context, path: &Path) -> Finding {
    in_worker(cx, path, "make it reachable", || {
        examine(&cx.settings.root.0, path)
    })
}

/// Looks at `path`, and at every directory below `top` through which it is reached.
fn examine(top: &Path, path: &Path) -> io::Result<Finding> {
    // Under `--root`, that directory's owner stands for root.
    let admin = top.metadata().map_or(0, |metadata| metadata.uid());
    let resolved = file::if_present(path.canonicalize())?;
    let beyond_links = resolved.iter().flat_map(|target| target.ancestors());
    let lets = format!("which lets an ordinary user change {}", path.display());
    for entry in path.ancestors().chain(beyond_links) {
        let (shown, found) = (entry.display(), file::if_present(entry.metadata())?);
        let Some(metadata) = found.filter(|_| !top.starts_with(entry)) else {
            continue;
        };
        let (uid, mode) = (metadata.uid(), metadata.mode() & 0o7777);
        let is_sticky = metadata.is_dir() && mode & 0o1000 != 0 && resolved.is_some();
        if ![0, admin].contains(&uid) {
            let detail = format!("{shown} belongs to uid {uid}, {lets}");
            return Ok(failed(detail, format_args!("chown root {shown}")));
        }
        if mode & 0o022 != 0 && !is_sticky {
            let detail = format!("{shown} has mode {mode:04o}, {lets}");
            return Ok(failed(detail, format_args!("chmod go-w {shown}")));
        }
    }
    Ok(ok(format_args!("only root can change {}", path.display())))
}

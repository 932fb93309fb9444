//! Why a command failed, and the exit code that says so.

use std::io;
use std::path::{Path, PathBuf};

use crate::common::failure::FailureKind;
use crate::sys::sensitive::Sensitive;
use crate::sys::{exhausted, is_root};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    SharedStorage = 3,
    LocalState = 4,
    Busy = 5,
}

impl Exit {
    pub fn success_if(is_good: bool) -> Self {
        if is_good { Self::Success } else { Self::Failed }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not do its work, for the reason given.
    #[error("{0}")]
    Failed(String),
    /// An update or a mend has failed.
    #[error("{0}")]
    Unsuccessful(Sensitive),
    #[error("action could not start: cannot make a process for it: {}", explain(.0))]
    NoProcess(io::Error),
    #[error("cannot prepare for a request to stop: {0}")]
    Signals(io::Error),
    #[error("cannot write the output: {0}")]
    Output(io::Error),

    #[error("{0}")]
    Usage(String),
    #[error("config file {}: {cause}", path.display())]
    Config { path: PathBuf, cause: String },
    #[error(
        "this is a head node, which applies no updates; `pcluster-check-update fleet` shows the nodes that do"
    )]
    HeadNode,

    #[error(
        "cannot ask Slurm which nodes are running: {0}; with --no-slurm, the nodes that have a report are expected"
    )]
    Slurm(String),
    #[error("cannot {operation} {}: {cause}", path.display())]
    Shared {
        operation: &'static str,
        path: PathBuf,
        cause: String,
    },

    #[error("cannot {operation} {}: {}", path.display(), explain(source))]
    Local {
        operation: &'static str,
        path: PathBuf,
        source: io::Error,
    },

    #[error("another run holds the lock {}{holder}", path.display())]
    Busy { path: PathBuf, holder: String },
}

impl Error {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Failed(_)
            | Self::Unsuccessful(_)
            | Self::NoProcess(_)
            | Self::Signals(_)
            | Self::Output(_) => Exit::Failed,
            Self::Usage(_) | Self::Config { .. } | Self::HeadNode => Exit::Usage,
            Self::Shared { .. } | Self::Slurm(_) => Exit::SharedStorage,
            Self::Local { .. } => Exit::LocalState,
            Self::Busy { .. } => Exit::Busy,
        }
    }

    /// How a report classes this fault. Trouble with shared storage is not the node's failure.
    pub fn kind(&self) -> Option<FailureKind> {
        match self {
            Self::Shared { .. } => None,
            Self::Config { .. } => Some(FailureKind::Config),
            _ => Some(FailureKind::Local),
        }
    }

    /// For `map_err`.
    pub fn local(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Local {
            operation,
            path: path.to_owned(),
            source,
        }
    }

    /// For `map_err`.
    pub fn shared(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| match exhausted(&cause) {
            // That is the node's own trouble, and must not send an admin to the file server.
            Some(_) => Self::local(operation, path)(cause),
            None => Self::Shared {
                operation,
                path: path.to_owned(),
                cause: cause.to_string(),
            },
        }
    }
}

pub fn explain(error: &io::Error) -> String {
    match exhausted(error) {
        Some(what) => format!("{error}; this node has run out of {what}"),
        None if error.kind() == io::ErrorKind::PermissionDenied && !is_root() => {
            format!("{error}; this command needs root, so run it with sudo")
        }
        None => error.to_string(),
    }
}

//! `dna share`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Subcommand;

use crate::cluster::dna::{self, Dna};
use crate::cluster::shared_dna;
use crate::common::context::Context;
use crate::common::duration::Timeout;
use crate::common::error::{Error, Exit, Result};
use crate::common::version::Version;
use crate::common::{output, paths, trigger};
use crate::head::launch_templates::{self, Template};
use crate::sys::file;
use crate::sys::program::{self, Running};
use crate::sys::text::counted;

#[derive(Subcommand)]
pub enum DnaCommand {
    /// Write each launch template's dna for the published version, on the head node
    ///
    /// It asks EC2 through the `aws` program. It refuses between a failed update and the end of its
    /// rollback, because sharing the files again would let waiting nodes apply the failed version.
    Share {
        /// Share although the last update has failed
        #[arg(long)]
        force: bool,
        /// Ask EC2, but write nothing
        #[arg(long)]
        dry_run: bool,
        /// How long to wait for the templates to carry the published version
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        timeout: Timeout,
    },
}

pub fn run(cx: &Context, dry_run: bool, force: bool, timeout: Duration) -> Result<Exit> {
    let own = dna::read_or_empty(cx);
    if !own.is_head_node() {
        return Err(Error::Usage(
            "`dna share` runs only on a ParallelCluster head node".to_owned(),
        ));
    }
    let Some(version) = trigger::read(cx)?.version else {
        return output::line("Nothing is published, so there is nothing to share.")
            .map(|()| Exit::Success);
    };
    if !force && shared_dna::has_update_failed(cx)? {
        return Err(Error::Usage(format!(
            "update_failed_marker exists, so {version} may be a failed update that ParallelCluster is rolling back; \
             use --force if it is the version to roll back to"
        )));
    }
    let unshared = Sharing::new(cx, &own, &version, dry_run, timeout)?.run()?;
    for (template, cause) in &unshared {
        output::note(format_args!("{template}: {cause}"));
    }
    match unshared.len() {
        0 => Ok(Exit::Success),
        count => Err(Error::Failed(format!(
            "{} could not be shared",
            counted(count, "launch template")
        ))),
    }
}

/// EC2 throttles an account, and each call is a Python process.
const CALLS_AT_ONCE: usize = 4;
/// A call that starts just before the timeout still gets this long.
const SHORTEST_CALL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// sudo's PATH often lacks these.
const AWS_DIRECTORIES: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/opt/aws/bin"];

struct Sharing<'a> {
    cx: &'a Context,
    version: &'a Version,
    aws: PathBuf,
    region: String,
    proxy: Vec<(&'static str, String)>,
    dry_run: bool,
    deadline: Instant,
    has_shared_extra: bool,
}

enum TemplateState {
    Shared,
    Waiting(String),
    Failed(String),
}

impl<'a> Sharing<'a> {
    pub fn new(
        cx: &'a Context,
        own: &Dna,
        version: &'a Version,
        dry_run: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let no_region = || {
            Error::Failed(format!(
                "{} names no cluster.region",
                cx.path(paths::NODE_DNA).display()
            ))
        };
        let region = own.region().ok_or_else(no_region)?.to_owned();
        Ok(Self {
            cx,
            version,
            aws: find_aws(cx)?,
            region,
            proxy: proxy_variables(cx)?,
            dry_run,
            deadline: Instant::now() + timeout,
            has_shared_extra: false,
        })
    }

    /// Returns the templates that it could not share, with the cause for each.
    fn run(&mut self) -> Result<Vec<(String, String)>> {
        let mut states = BTreeMap::new();
        let mut pause = Duration::from_secs(1);
        loop {
            self.ask_for_waiting_templates(&mut states)?;
            let left = self.deadline.saturating_duration_since(Instant::now());
            let is_waiting = states
                .values()
                .any(|state| matches!(state, TemplateState::Waiting(_)));
            if left.is_zero() || !is_waiting {
                break;
            }
            std::thread::sleep(pause.min(left));
            pause = LONGEST_PAUSE.min(pause * 2);
            if trigger::read(self.cx)?.version.as_ref() != Some(self.version) {
                return Err(self.moved_on());
            }
        }
        let unshared = |(name, state)| match state {
            TemplateState::Shared => None,
            TemplateState::Waiting(cause) => Some((name, format!("at the timeout, {cause}"))),
            TemplateState::Failed(cause) => Some((name, cause)),
        };
        Ok(states.into_iter().filter_map(unshared).collect())
    }

    /// One round of calls. The list is read anew, because the head node may yet list newer versions of the templates.
    fn ask_for_waiting_templates(
        &mut self,
        states: &mut BTreeMap<String, TemplateState>,
    ) -> Result<()> {
        let mut templates = launch_templates::read_list(self.cx)?.map_err(Error::Failed)?;
        states.retain(|name, _| templates.iter().any(|template| template.name == *name));
        templates.retain(|template| {
            matches!(
                states.get(&template.name),
                None | Some(TemplateState::Waiting(_))
            )
        });
        for (index, some) in templates.chunks(CALLS_AT_ONCE).enumerate() {
            // The first calls of a round are made even if the time is up.
            if index > 0 && Instant::now() >= self.deadline {
                for template in some {
                    let no_time =
                        TemplateState::Waiting("there was no time left to ask for it".to_owned());
                    states.entry(template.name.clone()).or_insert(no_time);
                }
                continue;
            }
            let calls: Vec<_> = some
                .iter()
                .map(|template| self.start_call(template))
                .collect();
            for (Template { name, .. }, call) in some.iter().zip(calls) {
                let state = self.share_answer(name, call)?;
                if let TemplateState::Waiting(cause) = &state
                    && !states.contains_key(name)
                {
                    let _ = output::line(format_args!("Waiting for {name}: {cause}"));
                }
                states.insert(name.clone(), state);
            }
        }
        Ok(())
    }

    fn start_call(&self, template: &Template) -> io::Result<Running> {
        let arguments = template.arguments.clone().map_err(io::Error::other)?;
        let mut aws = Command::new(&self.aws);
        aws.args(["ec2", "describe-launch-template-versions"])
            .args(arguments);
        aws.args(["--region", &self.region, "--output", "json"])
            .env("AWS_PAGER", "")
            .envs(self.proxy.clone());
        let left = self.deadline.saturating_duration_since(Instant::now());
        Running::start(
            &mut aws,
            self.cx.settings.read_timeout.min(left.max(SHORTEST_CALL)),
        )
    }

    /// Waits for one template's call, and writes its dna if that has the version.
    fn share_answer(&mut self, name: &str, call: io::Result<Running>) -> Result<TemplateState> {
        let answer = match call.and_then(Running::finish) {
            Ok(answer) => answer,
            Err(error)
                if error.kind() == io::ErrorKind::TimedOut
                    || launch_templates::may_pass(&error.to_string()) =>
            {
                return Ok(TemplateState::Waiting(error.to_string()));
            }
            Err(error) => return Ok(TemplateState::Failed(error.to_string())),
        };
        let files = match launch_templates::files(&answer) {
            Ok(files) => files,
            Err(cause) => return Ok(TemplateState::Failed(cause)),
        };
        let version = self.version;
        if files.version.as_ref() != Some(version) {
            let found = files.version.as_ref().map_or("no version", Version::as_str);
            return Ok(TemplateState::Waiting(format!(
                "it carries {found}, not {version}"
            )));
        }
        let path = shared_dna::template_path(self.cx, name);
        if self.dry_run {
            let _ = output::line(format_args!(
                "Would share {version} of {name} as {}",
                path.display()
            ));
            return Ok(TemplateState::Shared);
        }
        // `extra.json` goes first, because the stock script takes it as soon as it sees the other file.
        if !self.has_shared_extra {
            self.write(&shared_dna::extra_path(self.cx), &files.extra)?;
            self.has_shared_extra = true;
        }
        self.write(&path, &files.dna)?;
        let _ = output::announce(
            self.cx,
            format_args!("Shared {version} of {name} as {}", path.display()),
        );
        Ok(TemplateState::Shared)
    }

    fn write(&self, path: &Path, text: &str) -> Result<()> {
        if shared_dna::replace(self.cx, path, text, self.version)? {
            Ok(())
        } else {
            Err(self.moved_on())
        }
    }

    fn moved_on(&self) -> Error {
        Error::Failed(format!(
            "the trigger has moved on from {}, so no more of its dna is shared",
            self.version
        ))
    }
}

/// sudo drops the proxy's variables. Only HTTPS gets it, so the instance's credentials are still fetched directly.
fn proxy_variables(cx: &Context) -> Result<Vec<(&'static str, String)>> {
    if ["https_proxy", "HTTPS_PROXY"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
    {
        return Ok(Vec::new());
    }
    let path = cx.path("etc/boto.cfg");
    let boto = file::if_present(file::read_text(&path, 64 << 10))
        .map_err(|error| Error::Failed(format!("cannot read {}: {error}", path.display())))?;
    let proxy = boto.and_then(|text| launch_templates::proxy(&text));
    Ok(proxy
        .map(|proxy| ("https_proxy", proxy))
        .into_iter()
        .collect())
}

fn find_aws(cx: &Context) -> Result<PathBuf> {
    let pythons = std::fs::read_dir(cx.path(paths::PYTHONS))
        .into_iter()
        .flatten()
        .flatten();
    let cookbooks = pythons.map(|python| python.path().join("envs/cookbook_virtualenv/bin"));
    let usual = AWS_DIRECTORIES.map(|directory| cx.path(directory));
    program::find(
        "aws",
        program::on_path().into_iter().chain(usual).chain(cookbooks),
    )
    .ok_or_else(|| {
        Error::Failed(format!(
            "the aws program is not on PATH, in {}, or in the cookbook's virtualenv",
            AWS_DIRECTORIES.join(", ")
        ))
    })
}

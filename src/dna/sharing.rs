//! Copies each launch template's dna from EC2 to shared storage.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::rules::Dna;
use super::rules::launch_templates::{self, Template, TemplateDna};
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::{Error, Result};
use crate::shared::trigger;
use crate::sys::file;
use crate::sys::program::{self, Running};

/// EC2 throttles an account, and each call is a Python process.
const CALLS_AT_ONCE: usize = 4;
/// A call that starts just before the timeout still gets this long.
const SHORTEST_CALL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// sudo's PATH often lacks these.
const AWS_DIRECTORIES: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/opt/aws/bin"];

pub enum Event<'a> {
    Shared { template: &'a str, file: PathBuf },
    Waiting { template: &'a str, cause: &'a str },
}

pub struct Sharing<'a> {
    settings: &'a Settings,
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
        settings: &'a Settings,
        own: &Dna,
        version: &'a Version,
        dry_run: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let no_region = || {
            Error::NotShared(format!(
                "{} names no cluster.region",
                settings.root.join(paths::NODE_DNA).display()
            ))
        };
        let region = own.region().ok_or_else(no_region)?.to_owned();
        Ok(Self {
            settings,
            version,
            aws: find_aws(settings)?,
            region,
            proxy: proxy_variables(settings)?,
            dry_run,
            deadline: Instant::now() + timeout,
            has_shared_extra: false,
        })
    }

    /// Returns the templates that it could not share, with the cause for each.
    pub fn run(&mut self, mut tell: impl FnMut(Event)) -> Result<Vec<(String, String)>> {
        let mut states = BTreeMap::new();
        let mut pause = Duration::from_secs(1);
        loop {
            // The head node may yet list newer versions of the templates.
            let mut templates = dna::shared::templates(self.settings)?.map_err(Error::NotShared)?;
            states.retain(|name, _| templates.iter().any(|it| it.name == *name));
            templates.retain(|it| {
                matches!(states.get(&it.name), None | Some(TemplateState::Waiting(_)))
            });
            for (index, some) in templates.chunks(CALLS_AT_ONCE).enumerate() {
                let calls: Vec<_> = some.iter().map(|it| self.ask(it, index == 0)).collect();
                for (Template { name, .. }, call) in some.iter().zip(calls) {
                    let Some(progress) = call.map(|it| self.take(name, it)).transpose()? else {
                        states.entry(name.clone()).or_insert(TemplateState::Waiting(
                            "there was no time left to ask for it".to_owned(),
                        ));
                        continue;
                    };
                    match (&progress, states.get(name)) {
                        (TemplateState::Shared, _) => tell(Event::Shared {
                            template: name,
                            file: dna::shared::template_path(self.settings, name),
                        }),
                        (TemplateState::Waiting(cause), None) => tell(Event::Waiting {
                            template: name,
                            cause,
                        }),
                        _ => {}
                    }
                    states.insert(name.clone(), progress);
                }
            }
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero()
                || !states
                    .values()
                    .any(|it| matches!(it, TemplateState::Waiting(_)))
            {
                break;
            }
            std::thread::sleep(pause.min(left));
            pause = LONGEST_PAUSE.min(pause * 2);
            self.require(trigger::read(self.settings)?.version.as_ref() == Some(self.version))?;
        }
        let unshared = |(name, progress)| match progress {
            TemplateState::Shared => None,
            TemplateState::Waiting(cause) => Some((name, format!("at the timeout, {cause}"))),
            TemplateState::Failed(cause) => Some((name, cause)),
        };
        Ok(states.into_iter().filter_map(unshared).collect())
    }

    /// `None` if the time is up, and the call is not the first of its round.
    fn ask(&self, template: &Template, is_first: bool) -> Option<io::Result<Running>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        (is_first || !left.is_zero()).then(|| {
            let arguments = template.arguments.clone().map_err(io::Error::other)?;
            let mut aws = Command::new(&self.aws);
            aws.args(["ec2", "describe-launch-template-versions"])
                .args(arguments);
            aws.args(["--region", &self.region, "--output", "json"])
                .env("AWS_PAGER", "")
                .envs(self.proxy.clone());
            Running::start(
                &mut aws,
                self.settings.read_timeout.min(left.max(SHORTEST_CALL)),
            )
        })
    }

    fn take(&mut self, name: &str, call: io::Result<Running>) -> Result<TemplateState> {
        Ok(
            match call
                .and_then(Running::finish)
                .map(|answer| launch_templates::files(&answer))
            {
                Err(error)
                    if error.kind() == io::ErrorKind::TimedOut
                        || launch_templates::may_pass(&error.to_string()) =>
                {
                    TemplateState::Waiting(error.to_string())
                }
                Err(error) => TemplateState::Failed(error.to_string()),
                Ok(Err(cause)) => TemplateState::Failed(cause),
                Ok(Ok(files)) if files.version.as_ref() != Some(self.version) => {
                    let found = files.version.as_ref().map_or("no version", Version::as_str);
                    TemplateState::Waiting(format!("it carries {found}, not {}", self.version))
                }
                Ok(Ok(files)) => self.write(name, &files).map(|()| TemplateState::Shared)?,
            },
        )
    }

    /// `extra.json` goes first, because the stock script takes it as soon as it sees the other file.
    fn write(&mut self, name: &str, files: &TemplateDna) -> Result<()> {
        let extra = (!self.has_shared_extra)
            .then(|| (dna::shared::extra_path(self.settings), &files.extra));
        for (path, text) in extra
            .into_iter()
            .chain([(dna::shared::template_path(self.settings, name), &files.dna)])
        {
            self.require(
                self.dry_run || dna::shared::replace(self.settings, &path, text, self.version)?,
            )?;
        }
        self.has_shared_extra = true;
        Ok(())
    }

    fn require(&self, is_still_published: bool) -> Result<()> {
        let moved_on = || {
            Error::NotShared(format!(
                "the trigger has moved on from {}, so no more of its dna is shared",
                self.version
            ))
        };
        is_still_published.then_some(()).ok_or_else(moved_on)
    }
}

/// sudo drops the proxy's variables. Only HTTPS gets it, so the instance's credentials are still fetched directly.
fn proxy_variables(settings: &Settings) -> Result<Vec<(&'static str, String)>> {
    if ["https_proxy", "HTTPS_PROXY"]
        .iter()
        .any(|it| std::env::var_os(it).is_some())
    {
        return Ok(Vec::new());
    }
    let path = settings.root.join("etc/boto.cfg");
    let boto = file::read(&path, 64 << 10)
        .map_err(|error| Error::NotShared(format!("cannot read {}: {error}", path.display())))?;
    let proxy = boto.and_then(|it| launch_templates::proxy(&String::from_utf8_lossy(&it.bytes)));
    Ok(proxy.map(|it| ("https_proxy", it)).into_iter().collect())
}

fn find_aws(settings: &Settings) -> Result<PathBuf> {
    let pythons = std::fs::read_dir(settings.root.join(paths::PYTHONS))
        .into_iter()
        .flatten()
        .flatten();
    let cookbooks = pythons.map(|it| it.path().join("envs/cookbook_virtualenv/bin"));
    let usual = AWS_DIRECTORIES.map(|it| settings.root.join(it));
    program::find(
        "aws",
        program::on_path().into_iter().chain(usual).chain(cookbooks),
    )
    .ok_or_else(|| {
        Error::NotShared(format!(
            "the aws program is not on PATH, in {}, or in the cookbook's virtualenv",
            AWS_DIRECTORIES.join(", ")
        ))
    })
}

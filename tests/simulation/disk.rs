//! One machine's files, and the cluster's clock.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Utc};

#[derive(Clone)]
pub struct Disk(pub PathBuf);

impl Disk {
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.join(relative.trim_start_matches('/'))
    }

    /// Empty if the file is missing.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).exists()
    }

    fn prepare(&self, relative: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, relative: &str, text: impl AsRef<[u8]>) {
        let temporary = self.prepare(&format!("{relative}.new"));
        fs::write(&temporary, text).unwrap();
        fs::rename(temporary, self.path(relative)).unwrap();
    }

    pub fn append(&self, relative: &str, line: &str) {
        let file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.prepare(relative));
        file.unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    pub fn link(&self, relative: &str, target: impl AsRef<std::path::Path>) {
        std::os::unix::fs::symlink(target, self.prepare(relative)).unwrap();
    }

    pub fn remove(&self, relative: &str) {
        let path = self.path(relative);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    pub fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten();
        entries
            .map(|it| it.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    /// Changes whenever the file is replaced.
    pub fn stamp(&self, relative: &str) -> Option<(u64, SystemTime)> {
        let metadata = self.path(relative).metadata().ok()?;
        Some((metadata.ino(), metadata.modified().unwrap()))
    }

    pub fn wall_clock(&self) -> DateTime<Utc> {
        Utc::now() + Duration::from_secs(self.seconds())
    }

    /// The seconds that the cluster's clock has jumped so far.
    pub fn seconds(&self) -> u64 {
        let seconds = |line: &str| line.split_once(' ')?.1.parse::<u64>().ok();
        self.read("clock").lines().filter_map(seconds).sum()
    }

    /// The program adds the jump to every later time, those of files too.
    pub fn jump(&self, seconds: u64) {
        // Files get their times from a coarse clock, which must first have passed the present.
        let now = SystemTime::now();
        let at = loop {
            self.write("coarse-clock", "");
            match self
                .path("coarse-clock")
                .metadata()
                .unwrap()
                .modified()
                .unwrap()
            {
                time if time > now => break time,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        self.append(
            "clock",
            &format!(
                "{} {seconds}",
                at.duration_since(UNIX_EPOCH).unwrap().as_nanos()
            ),
        );
    }
}

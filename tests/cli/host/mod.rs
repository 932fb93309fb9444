//! Tests that need root or another program. `cargo test -- --ignored` runs them, and each fails if
//! what it needs is missing.

mod disks;
mod ec2;
mod hung_mount;
mod mounts;
mod oracles;
mod private;
mod system_calls;
mod users;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// Gives the calling test, and what it starts, mounts that the host does not see.
fn private_mounts() {
    unshare(CloneFlags::CLONE_NEWNS).expect("this test needs root");
    mount(
        None::<&str>,
        "/",
        None::<&str>,
        MsFlags::MS_REC | MsFlags::MS_PRIVATE,
        None::<&str>,
    )
    .unwrap();
}

/// Unmounts when dropped, so that the temporary root can be removed.
struct Mounted(std::path::PathBuf);

impl Mounted {
    fn new(path: std::path::PathBuf, filesystem: &str, options: &str) -> Self {
        private_mounts();
        mount(
            Some("test"),
            &path,
            Some(filesystem),
            MsFlags::empty(),
            Some(options),
        )
        .unwrap();
        Self(path)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = nix::mount::umount2(&self.0, nix::mount::MntFlags::MNT_DETACH);
    }
}

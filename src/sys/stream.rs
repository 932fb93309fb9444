//! Pipes and terminals, which may stop moving at any time.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

/// Whether `fd` is ready for `events`, or closed, by `deadline`.
pub fn ready_by(fd: impl AsFd, events: PollFlags, deadline: Instant) -> bool {
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let milliseconds = left.as_micros().div_ceil(1000);
        let timeout = PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(fd.as_fd(), events)], timeout) {
            Ok(0) if Instant::now() < deadline => {}
            Err(Errno::EINTR) => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}

pub fn same_file(a: impl AsFd, b: impl AsFd) -> bool {
    matches!((fstat(a), fstat(b)), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}

/// Whether stdout or stderr leads to systemd's journal, which more users than root may read.
pub fn is_journal() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let leads_there = |fd: BorrowedFd| {
        let peer = fd
            .try_clone_to_owned()
            .and_then(|fd| UnixStream::from(fd).peer_addr());
        peer.is_ok_and(|peer| {
            peer.as_pathname()
                .is_some_and(|path| path.to_string_lossy().contains("/systemd/journal"))
        })
    };
    *ANSWER.get_or_init(|| {
        leads_there(std::io::stdout().as_fd()) || leads_there(std::io::stderr().as_fd())
    })
}

/// Output that is dropped when nobody reads it, because a deadline cannot wait for a pager.
pub struct Lossy<F> {
    fd: F,
    stalled: bool,
}

impl<F: AsFd> Lossy<F> {
    const PATIENCE: Duration = Duration::from_millis(400);

    pub fn new(fd: F) -> Self {
        Self { fd, stalled: false }
    }

    pub fn write(&mut self, mut bytes: &[u8]) {
        let patience = if self.stalled {
            Duration::ZERO
        } else {
            Self::PATIENCE
        };
        let deadline = Instant::now() + patience;
        while !bytes.is_empty() && ready_by(&self.fd, PollFlags::POLLOUT, deadline) {
            // A pipe that is ready takes this much without blocking.
            match nix::unistd::write(&self.fd, &bytes[..bytes.len().min(PIPE_BUF)]) {
                Ok(written) if written > 0 => bytes = &bytes[written..],
                _ => break,
            }
        }
        self.stalled = !bytes.is_empty();
    }
}

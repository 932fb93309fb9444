//! What the source of a mount, or the first field of a line of /etc/fstab, says of a filesystem.

use std::fmt;
use std::net::IpAddr;

use derive_more::Display;

use crate::sys::text::shorten;

/// `fs-1:/`, `127.0.0.1:/`, `svm-2.fs-1.example:/volume`, `10.0.0.1@tcp:/name` or `/dev/nvme1n1`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Display)]
#[display("{}", shorten(text, 200))]
pub struct Device {
    pub server: String,
    pub is_lustre: bool,
    pub volume: String,
    /// `None` if whoever names the device cannot tell.
    pub access: Option<Access>,
    pub text: String,
}

/// How an EFS is reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub uses_tls: bool,
    pub access_point: Option<String>,
}

impl Device {
    pub fn parse(text: &str) -> Self {
        let (server, volume) = text.split_once(":/").unwrap_or((text, ""));
        let host = server.split('@').next().unwrap_or(server);
        Self {
            server: host.trim_matches(['[', ']']).to_owned(),
            is_lustre: server.contains('@'),
            volume: volume.trim_matches('/').to_owned(),
            access: None,
            text: text.to_owned(),
        }
    }

    /// A mount that goes straight to its server has no TLS. That of efs-utils' proxy may have.
    pub fn of_mount(source: &str) -> Self {
        let mut device = Self::parse(source);
        let is_direct = device.server.contains(['.', ':']) && !device.is_proxy();
        device.access = is_direct.then(Access::default);
        device
    }

    pub fn is_proxy(&self) -> bool {
        self.server == "127.0.0.1" && !self.is_lustre
    }

    /// The kernel shows only an address for Lustre and for most EFS mounts.
    pub fn is_anonymous(&self) -> bool {
        self.server.parse::<IpAddr>().is_ok()
    }

    /// Whether this device, of a line or a unit, can be what the kernel shows as `mounted`.
    pub fn could_be(&self, mounted: &Self) -> bool {
        let first_label = |device: &Self| device.server.split('.').next().map(str::to_owned);
        (self.is_lustre, &self.volume) == (mounted.is_lustre, &mounted.volume)
            && (mounted.is_anonymous() || first_label(self) == first_label(mounted))
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.access_point, self.uses_tls) {
            (Some(id), _) => write!(f, "through the access point {}", shorten(id, 200)),
            (None, true) => f.write_str("with TLS and no access point"),
            (None, false) => f.write_str("without TLS"),
        }
    }
}

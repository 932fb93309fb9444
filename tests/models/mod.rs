//! Tests of the rules themselves. They are compiled into the library, whose modules are private.

mod fstab;
mod mounts;
mod rollout;

//! The small JSON files that last from one tick to the next.

use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::json::parse_object;
use crate::common::{paths, root_copy};
use crate::sys::atomic::{self, Writer};
use crate::sys::{exhausted, file, sensitive};

const MAX_BYTES: u64 = 64 << 20;

pub struct RecordFile<T> {
    pub path: PathBuf,
    writer: Writer,
    content: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> RecordFile<T> {
    pub fn new(cx: &Context, name: &str, writer: Writer) -> Self {
        let path = cx.path(paths::RECORDS).join(name);
        Self {
            path,
            writer,
            content: PhantomData,
        }
    }

    /// A record under /run, which a boot forgets.
    pub fn volatile(cx: &Context, name: &str) -> Self {
        Self {
            path: cx.path(&format!("{}.{name}", paths::VOLATILE_RECORDS)),
            writer: atomic::VOLATILE,
            content: PhantomData,
        }
    }

    pub fn load(&self) -> Result<Option<T>> {
        let load = || -> io::Result<_> {
            match root_copy::read(&self.path, MAX_BYTES, file::read)? {
                None => Ok(None),
                Some((_, Ok(Some(whole)))) => Ok(Some(whole)),
                Some((public, _)) => Ok(Some(parse_object(&public.bytes)?)),
            }
        };
        load().map_err(Error::local("read the record", &self.path))
    }

    /// As `load`, but damage is the inner error. A lack of descriptors says nothing of the file, so it is the outer one.
    pub fn load_unless_damaged(&self) -> Result<Result<Option<T>>> {
        let loaded = self.load();
        match &loaded {
            Err(Error::Local { source, .. }) if exhausted(source).is_some() => loaded.map(Ok),
            _ => Ok(loaded),
        }
    }

    /// The record, unless it is absent or cannot be read.
    pub fn load_if_usable(&self) -> Option<T> {
        self.load().ok()?
    }

    pub fn store(&self, value: &T) -> Result<()> {
        let store = || {
            atomic::create_parents(&self.path)?;
            self.clear_directory_in_the_way()?;
            let text = sensitive::keep_both(|| serde_json::to_string(value))? + "\n";
            if text.len() as u64 > MAX_BYTES {
                Err(io::ErrorKind::FileTooLarge.into())
            } else if self.writer.is_private() {
                self.writer.replace(&self.path, text.as_bytes())
            } else {
                root_copy::replace(self.writer, &self.path, MAX_BYTES, value)
            }
        };
        store().map_err(Error::local("write the record", &self.path))
    }

    /// Whether there was one.
    pub fn remove(&self) -> Result<bool> {
        let removed = self
            .clear_directory_in_the_way()
            .and_then(|()| atomic::remove(&self.path));
        let _ = std::fs::remove_file(root_copy::path(&self.path));
        removed.map_err(Error::local("remove the record", &self.path))
    }

    /// The one kind of damage that a rename cannot replace.
    fn clear_directory_in_the_way(&self) -> io::Result<()> {
        for path in [&self.path, &root_copy::path(&self.path)] {
            if path.is_dir() {
                std::fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}

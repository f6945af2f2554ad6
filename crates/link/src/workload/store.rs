//! The one folder in which a server keeps copied files.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use model::error::{Error, Result, failed, require, usage};
use model::units::format_bytes;
use tempfile::NamedTempFile;

#[derive(Debug)]
pub struct FileStore {
    pub folder: PathBuf,
    pub may_overwrite: bool,
    /// What this session has stored, which its later runs may replace.
    own: Mutex<Vec<PathBuf>>,
}

/// Each session gets a clone, and has stored nothing yet.
impl Clone for FileStore {
    fn clone(&self) -> Self {
        Self { folder: self.folder.clone(), may_overwrite: self.may_overwrite, own: Mutex::default() }
    }
}

/// A file on its way in, under a hidden name. Dropping it removes it.
pub struct IncomingFile<'a> {
    store: &'a FileStore,
    file: NamedTempFile,
    destination: PathBuf,
    may_overwrite: bool,
}

fn cannot_store(error: &io::Error) -> Error {
    failed!("cannot store the file ({}); check the room in the server's --dir, and its permissions", error.kind())
}

impl FileStore {
    pub fn new(folder: &Path, may_overwrite: bool) -> Result<Self> {
        let usable = folder.canonicalize().and_then(|folder| tempfile::tempfile_in(&folder).map(|_| folder));
        let folder = usable.map_err(|error| {
            usage!("cannot store files in --dir {} ({}); give a writable folder", folder.display(), error.kind())
        })?;
        Ok(Self { folder, may_overwrite, own: Mutex::default() })
    }

    /// `name` has passed the plan's check, so it is one plain name. The file gets no permission that `mode` lacks.
    pub fn receive(&self, name: &str, bytes: u64, mode: Option<u32>) -> Result<IncomingFile<'_>> {
        let destination = self.folder.join(name);
        let may_overwrite = self.may_overwrite || self.own.lock().is_ok_and(|own| own.contains(&destination));
        if let Ok(existing) = destination.symlink_metadata() {
            require!(
                existing.is_file(),
                "{name:?} is a link or a folder on the server, and is never replaced; choose another --file-name"
            );
            require!(
                may_overwrite,
                "{name:?} exists on the server; choose another --file-name, or use `rdmabench serve --overwrite`"
            );
        }
        let free =
            rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        require!(
            bytes <= free,
            "the file has {}, and the server's --dir has room for {}",
            format_bytes(bytes),
            format_bytes(free)
        );
        let file = tempfile::Builder::new()
            .prefix(".rdmabench-")
            .permissions(Permissions::from_mode(mode.unwrap_or(u32::MAX) & 0o666))
            .tempfile_in(&self.folder);
        Ok(IncomingFile { file: file.map_err(|error| cannot_store(&error))?, destination, may_overwrite, store: self })
    }
}

impl IncomingFile<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| cannot_store(&error))
    }

    /// A rename replaces a link that has appeared meanwhile, and never follows it.
    pub fn keep(self) -> Result<()> {
        self.file.as_file().sync_all().map_err(|error| cannot_store(&error))?;
        let rename = if self.may_overwrite { NamedTempFile::persist } else { NamedTempFile::persist_noclobber };
        rename(self.file, &self.destination).map_err(|error| cannot_store(&error.error))?;
        self.store.own.lock().into_iter().for_each(|mut own| own.push(self.destination.clone()));
        Ok(())
    }
}

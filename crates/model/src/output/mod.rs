//! The one way to an output file. Only an empty file or one of the same kind is replaced, and by one run at a time.

mod kind;
mod lock;
pub mod stream;

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub use self::kind::OutputKind;
use self::lock::Lock;
use crate::error::{Error, Result, failed, usage};
use crate::input;

/// A path that this process may write to, until this is dropped.
pub struct OutputFile {
    /// Such as "--json".
    option: &'static str,
    /// For a file, where its links lead. It need not exist yet.
    path: PathBuf,
    /// A pipe, a terminal, or a file that a shell has opened, which a rename would cut off. It can only be added to.
    is_stream: bool,
    _lock: Option<Lock>,
}

impl OutputFile {
    /// Fails now if the file could not be written later. Call this once the inputs have been read.
    pub fn claim(option: &'static str, path: &Path, kind: OutputKind) -> Result<Self> {
        let refusal = |why: &str| {
            let verb = if kind == OutputKind::SoakLines { "spoil" } else { "replace" };
            usage!("{option} would {verb} {}, which {why}; put a new file's name right after {option}", path.display())
        };
        let cannot = |error: io::Error| unwritable(option, path, &error);
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(cannot(io::ErrorKind::IsADirectory.into()));
        }
        if input::was_read(path) {
            return Err(refusal("this command reads"));
        }
        if let Ok(old) = path.metadata() {
            let is_descriptor = ["/dev/fd", "/dev/stdout", "/dev/stderr"].iter().any(|name| path.starts_with(name));
            if old.file_type().is_block_device() {
                return Err(refusal("is a disk"));
            } else if is_descriptor || !old.is_file() {
                return Ok(Self { option, path: path.into(), is_stream: true, _lock: None });
            }
        }
        let target = follow_links(path).map_err(cannot)?;
        let lock = match Lock::take(&target, kind.takes_several_writers()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(refusal("another run or another option is writing"));
            }
            // Some file systems have no locks, and a folder that takes no file is found out below.
            taken => taken.ok(),
        };
        if target.exists() {
            if !kind.may_take_the_place_of(&target).map_err(cannot)? {
                return Err(refusal(&format!("is not {}", kind.in_words())));
            }
            // A rename would replace even a file that is protected from writing.
            File::options().append(true).open(&target).map_err(cannot)?;
        }
        let file = Self { option, path: target, is_stream: false, _lock: lock };
        if kind != OutputKind::SoakLines || !file.path.exists() {
            file.try_writing().map_err(cannot)?;
        }
        Ok(file)
    }

    fn try_writing(&self) -> io::Result<()> {
        let mut trial = self.beside()?;
        trial.write_all(&[b' '; 4096])?;
        trial.as_file().sync_data()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    pub fn has_contents(&self) -> bool {
        !self.is_stream && self.path.metadata().is_ok_and(|old| old.len() > 0)
    }

    /// Opening a pipe waits for its reader.
    pub fn open_to_append(&self) -> io::Result<File> {
        File::options().append(true).create(true).open(&self.path)
    }

    /// A new file that can be renamed to this one, with the permissions that this has, if it exists.
    pub fn beside(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".rdmabench-").permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(self.path.parent().unwrap_or(Path::new("/")))?;
        if let Ok(old) = self.path.metadata() {
            // Some file systems have no permissions to set.
            let _ = file.as_file().set_permissions(old.permissions());
        }
        Ok(file)
    }

    /// A reader sees the old contents or the new, and never a part.
    pub fn replace(&self, contents: &[u8]) -> io::Result<()> {
        if self.is_stream {
            return stream::write_all(self.open_to_append()?, contents);
        }
        let mut file = self.beside()?;
        file.write_all(contents)?;
        file.persist(&self.path)?;
        Ok(())
    }

    /// As [`Self::replace`], with an error for the user.
    pub fn save(&self, contents: &[u8]) -> Result<()> {
        self.replace(contents).map_err(|error| self.unwritable(&error))
    }

    pub fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(self.option, &self.path, error)
    }
}

fn unwritable(option: &str, path: &Path, error: &io::Error) -> Error {
    // The error's own text would name a temporary file.
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".into(),
        kind => kind.to_string(),
    };
    failed!("cannot write {} ({cause}); make room or the folder, or give {option} another path", path.display())
}

/// `canonicalize` would fail on a link to a file that is yet to be made.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut target = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(next) = target.read_link() else { break };
        target = target.with_file_name("").join(next);
    }
    Ok(target)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn claim(path: &Path) -> Result<OutputFile> {
        OutputFile::claim("--exclude-file", path, OutputKind::HostList)
    }

    #[test]
    fn a_link_stays_a_link_and_its_file_keeps_its_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("target", &link).unwrap();
        claim(&link).unwrap().save(b"first").unwrap();
        std::fs::set_permissions(&target, Permissions::from_mode(0o662)).unwrap();
        claim(&link).unwrap().save(b"second").unwrap();
        assert!(link.is_symlink() && folder.path().read_dir().unwrap().count() == 2);
        let mode = target.metadata().unwrap().mode() & 0o777;
        assert_eq!((std::fs::read(&target).unwrap(), mode), (b"second".into(), 0o662));
        assert!(claim(folder.path()).is_err() && claim(Path::new("/dev/null")).unwrap().is_stream());
    }

    #[test]
    fn a_file_has_one_writer_under_any_of_its_names() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(".", folder.path().join("here")).unwrap();
        let [path, alias] = ["list", "here/list"].map(|name| folder.path().join(name));
        let first = claim(&path).unwrap();
        assert!(claim(&alias).is_err_and(|error| error.message().contains("another run")));
        drop(first);
        assert!(claim(&alias).is_ok());
    }
}

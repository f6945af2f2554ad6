//! The secret that admits a client or a rank, and where each end finds it.

use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hmac::{Hmac, Mac};
use model::error::{Result, failed, usage};
use model::notes;
use model::plan::Role;
use model::text::{self, FileKind};
use sha2::Sha256;

pub(super) type Nonce = [u8; 16];

const VARIABLE: &str = "RDMABENCH_TOKEN";

/// Only proofs of knowing it cross the network.
#[derive(Clone)]
pub struct Token {
    secret: String,
    pub source: TokenSource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TokenSource {
    /// `--token-file`, or the one of `--ssh`.
    Given,
    Environment,
    UsersFile(PathBuf),
    /// The user's file could not be made, for this reason.
    ThisRun(String),
}

/// As the XDG specification says, a relative path counts for none.
fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute())
}

fn users_file() -> Option<PathBuf> {
    let settings = folder_in("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")))?;
    Some(settings.join("rdmabench/token"))
}

/// If another process is first, its file stands.
fn make_file(path: &Path, secret: &str) -> io::Result<()> {
    let folder = path.with_file_name("");
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o600)).tempfile_in(folder)?;
    writeln!(file, "{secret}")?;
    file.as_file().sync_data()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

impl Token {
    pub fn new(secret: &str) -> Result<Self> {
        match secret.trim() {
            "" => Err(usage!("the token is empty; make one with `head -c 32 /dev/urandom | base64`")),
            secret => Ok(Self { secret: secret.into(), source: TokenSource::Given }),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read(path, FileKind::Token)?;
        // The file may hold the whole line that a server prints.
        let secret = text.trim().strip_prefix(&format!("export {VARIABLE}=")).unwrap_or(&text);
        Self::new(secret).map_err(|error| usage!("{}: {error}", path.display()))
    }

    pub fn of_environment() -> Option<Self> {
        let token = Self::new(&std::env::var_os(VARIABLE)?.to_string_lossy()).ok()?;
        Some(Self { source: TokenSource::Environment, ..token })
    }

    /// For an end that was given none. A caller looks only once it is asked, since by then the file has been made.
    pub(super) fn of_user() -> Result<Option<Self>> {
        match (Self::of_environment(), users_file()) {
            (None, Some(path)) if path.exists() => {
                let token = Self::read(&path)?;
                Ok(Some(Self { source: TokenSource::UsersFile(path), ..token }))
            }
            (token, _) => Ok(token),
        }
    }

    /// For an end that listens, and was given none. It makes the user's file if there is none.
    pub fn to_admit_with() -> Result<Self> {
        let mut token = Self::of_user()?;
        if token.is_none() {
            let secret = Self::fresh_secret()?;
            let path = users_file().ok_or(io::Error::other("there is no home folder"));
            let made = path.and_then(|path| {
                make_file(&path, &secret).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
            });
            if let Err(error) = made {
                return Ok(Self { secret, source: TokenSource::ThisRun(error.to_string()) });
            }
            token = Self::of_user()?;
        }
        let token =
            token.ok_or_else(|| usage!("the token's file is a link to nothing; remove it, or set {VARIABLE}"))?;
        if let TokenSource::UsersFile(path) = &token.source
            && path.metadata().is_ok_and(|file| file.permissions().mode() & 0o044 != 0)
        {
            notes::note(&format!("warning: other users can read the token; run `chmod 600 {}`", path.display()));
        }
        Ok(token)
    }

    pub fn fresh_secret() -> Result<String> {
        Ok(format!("{:032x}", u128::from_be_bytes(nonce()?)))
    }

    /// A shell's line that gives the secret to a client.
    pub fn line_for_other_hosts(&self) -> String {
        format!("export {VARIABLE}={}", model::units::shell_word(&self.secret))
    }

    /// What a caller that was refused must do. Anyone may be told this, so it names no path of this host's.
    pub(super) fn advice(&self) -> String {
        let there = match &self.source {
            TokenSource::Given => "It is in the file that was given to --token-file there",
            TokenSource::Environment => "`echo $RDMABENCH_TOKEN` shows it there",
            TokenSource::UsersFile(_) if folder_in("XDG_CONFIG_HOME").is_some() => {
                "`cat $XDG_CONFIG_HOME/rdmabench/token` shows it there"
            }
            TokenSource::UsersFile(_) => "`cat ~/.config/rdmabench/token` shows it there",
            TokenSource::ThisRun(_) => "It was printed there at the start",
        };
        format!("{there}. Run `export {VARIABLE}=THE_TOKEN` here, or put it in a file for --token-file, and try again")
    }

    /// Covers the role, so that neither end's proof can be played back as the other's.
    pub(super) fn proof(&self, role: Role, server: &Nonce, client: &Nonce) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.secret.as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update(role.to_string()).chain_update(server).chain_update(client)
    }
}

pub(super) fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|error| failed!("cannot get random bytes: {error}"))?;
    Ok(nonce)
}

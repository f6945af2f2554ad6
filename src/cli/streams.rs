//! Where `--jsonl` and `--prometheus` go, in a soak or a monitor.

use std::path::{Path, PathBuf};
use std::time::Duration;

use link::control::Address;
use model::error::Result;
use model::output::{OutputFile, OutputKind, stream};
use model::units::Parsed;
use render::console;

use super::background_writer::BackgroundWriter;
use super::metrics_server;

/// How long a file may take for what is still waiting at the end.
pub const LAST_WRITES: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum MetricsTarget {
    File(PathBuf),
    Http(Address),
}

impl MetricsTarget {
    pub fn parse(text: &str) -> Parsed<Self> {
        match text.rsplit_once(':').filter(|_| !text.contains('/')) {
            Some(("", port)) => {
                let port = port.parse().map_err(|_| format!("{port:?} is not a port from 1 to 65535"))?;
                Ok(Self::Http(Address { host: String::new(), port: Some(port), source: None }))
            }
            Some(_) => Address::parse(text).and_then(|address| {
                address
                    .port
                    .map(|_| Self::Http(address))
                    .ok_or("write an address with its port, as in [::1]:9400".into())
            }),
            None if text.is_empty()
                || text == "-"
                || text.parse::<u16>().is_ok()
                || text.parse::<std::net::IpAddr>().is_ok() =>
            {
                Err("write a file's name, or an address with its port, as in 127.0.0.1:9400 or :9400".into())
            }
            None => Ok(Self::File(text.into())),
        }
    }

    /// Serves what `text` gives, or returns the writer of the file.
    pub fn start(&self, text: impl Fn() -> String + Send + Sync + 'static) -> Result<Option<BackgroundWriter>> {
        match self {
            Self::Http(address) => {
                console::note(&format!("metrics: http://{}/metrics", metrics_server::start(address, text)?));
                Ok(None)
            }
            Self::File(path) => {
                let file = OutputFile::claim("--prometheus", path, OutputKind::Metrics)?;
                let replace = move |text: &str| file.replace(text.as_bytes()).map_err(|error| error.kind().to_string());
                BackgroundWriter::start(path.display().to_string(), replace).map(Some)
            }
        }
    }
}

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name)
}

pub fn to_stdout() -> Result<BackgroundWriter> {
    BackgroundWriter::start("standard output".into(), |text| {
        console::print_verbatim(text).map_err(|error| error.to_string())
    })
}

/// The file is opened for each write, so that it can be rotated. A line is written whole or not at all.
pub fn lines_to(path: &Path, kind: OutputKind) -> Result<BackgroundWriter> {
    if is_stdout(path) {
        return to_stdout();
    }
    let name = path.display().to_string();
    let output = OutputFile::claim("--jsonl", path, kind)?;
    // Closing a pipe would tell its reader that all has come.
    let mut pipe = None;
    let mut append = move |text: &str| {
        let file = pipe.take().map_or_else(|| output.open_to_append(), Ok)?;
        let length = file.metadata()?.len();
        let written = stream::write_all(&file, text.as_bytes()).inspect_err(|_| _ = file.set_len(length));
        pipe = output.is_stream().then_some(file);
        written
    };
    BackgroundWriter::start(name, move |text| append(text).map_err(|error| error.kind().to_string()))
}

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard};

use tempfile::TempDir;

use super::{Job, Ran, Value};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Stands until this process ends, which closes its standard input.
struct Lab {
    folder: PathBuf,
    _process: Child,
}

static RXE: LazyLock<Lab> = LazyLock::new(|| Lab::stand("rxe"));
static SIW: LazyLock<Lab> = LazyLock::new(|| Lab::stand("siw"));

impl Lab {
    fn stand(driver: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lab-{driver}"));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        let mut lab = Command::new(format!("{ROOT}/scripts/rxe-lab"));
        lab.args(["--driver", driver, "--stand"]).arg(&folder);
        let mut process = lab.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answer = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        assert_eq!(answer.trim(), "ready", "these tests need the {driver} lab; see docs/lab.md");
        Self { folder, _process: process }
    }

    fn guests(&'static self) -> (Place, Place) {
        let folder = || TempDir::new_in(self.folder.join("out")).unwrap();
        let first = Place { _turn: take_turn(), folder: folder(), guest: Some((self, 1)) };
        let second = Place { _turn: None, folder: folder(), guest: Some((self, 2)) };
        (first, second)
    }
}

/// Pinned pollers of two tests would measure each other.
static TURN: Mutex<()> = Mutex::new(());

/// A shell in a scratch folder, with `rdmabench` and the project's scripts on its path and the
/// project in `$ROOT`.
pub struct Place {
    folder: TempDir,
    guest: Option<(&'static Lab, u8)>,
    _turn: Option<MutexGuard<'static, ()>>,
}

fn take_turn() -> Option<MutexGuard<'static, ()>> {
    Some(TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
}

pub fn here() -> Place {
    Place { folder: TempDir::new().unwrap(), guest: None, _turn: take_turn() }
}

/// 192.0.2.1 and 192.0.2.2, with a healthy link between them.
pub fn guests() -> (Place, Place) {
    RXE.guests()
}

/// The same, with Soft-iWARP in place of Soft-RoCE.
pub fn iwarp_guests() -> (Place, Place) {
    SIW.guests()
}

impl Place {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(super) fn shell(&self, script: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_rdmabench")).parent().unwrap().display();
        let fabric = self.path(".modelcard");
        let fabric = fabric.display();
        let script =
            format!("export MODELCARD_DIR='{fabric}' ROOT='{ROOT}' PATH='{binaries}':'{ROOT}/scripts':$PATH\n{script}");
        let mut command =
            Command::new(if self.guest.is_some() { format!("{ROOT}/scripts/rxe-lab") } else { "bash".into() });
        match self.guest {
            Some((lab, guest)) => {
                let script = format!("cd $OUT/{}\n{script}", self.folder.path().file_name().unwrap().display());
                command.args(["--timeout", "300", "--exec"]).arg(&lab.folder).arg(guest.to_string()).arg(script)
            }
            None => command.current_dir(self.folder.path()).arg("-c").arg(script),
        };
        // These would colour or lay out the output differently on a build server.
        for variable in ["CI", "CLICOLOR", "CLICOLOR_FORCE", "NO_COLOR", "COLUMNS", "LINES"] {
            command.env_remove(variable);
        }
        command.stdin(Stdio::null());
        command
    }

    pub fn run(&self, script: &str) -> Ran {
        Job::start(self, script).wait()
    }

    /// `command` is one program, which signals will reach.
    pub fn start(&self, command: &str) -> Job<'_> {
        Job::start(self, &format!("exec env {command}"))
    }

    /// The report of `rdmabench ARGUMENTS`, which must succeed.
    #[track_caller]
    pub fn measure(&self, arguments: &str) -> Value {
        self.run(&format!("rdmabench {arguments} --json -")).ok().json()
    }

    /// A server, and the target that reaches it: on `shm` and loopback here, and on rxe in a guest.
    pub fn serve(&self, options: &str) -> (Job<'_>, String) {
        self.serve_with("rdmabench", options)
    }

    /// A `program` that runs on the model card uses that in place of `shm`.
    pub fn serve_with(&self, program: &str, options: &str) -> (Job<'_>, String) {
        let device = if program.contains("modelcard") { "" } else { " -d shm" };
        let place = if self.guest.is_some() { String::new() } else { format!("--bind 127.0.0.1{device}") };
        let server = self.start(&format!("{program} serve -p 0 {place} {options}"));
        let banner = server.await_text("limits:");
        let port = banner.split_whitespace().nth(2).unwrap().rsplit(':').next().unwrap().trim_end_matches(',');
        let target =
            self.guest.map_or(format!("127.0.0.1:{port}{device}"), |(_, guest)| format!("192.0.2.{guest}:{port}"));
        (server, target)
    }

    /// Changes a guest until the result is dropped.
    pub fn change(&self, script: &str, undo: &'static str) -> impl Drop + use<'_> {
        struct Undo<'a>(&'a Place, &'static str);
        impl Drop for Undo<'_> {
            fn drop(&mut self) {
                self.0.run(self.1);
            }
        }
        assert!(self.guest.is_some(), "only a guest may be changed");
        let undo = Undo(self, undo);
        self.run(&format!("set -e\n{script}")).ok();
        undo
    }
}

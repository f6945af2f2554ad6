use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use tempfile::TempDir;

use super::turn::{Need, Turn};
use super::{Job, Ran, Value};

const SETTINGS: &str = "\"$PWD/.config\"";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Boots for its first test, and stands until this process ends, which closes its standard input.
struct Lab {
    driver: &'static str,
    process: OnceLock<Child>,
}

static RXE: Lab = Lab { driver: "rxe", process: OnceLock::new() };
static SIW: Lab = Lab { driver: "siw", process: OnceLock::new() };

impl Lab {
    fn folder(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lab-{}", self.driver))
    }

    fn stand(&self) -> Child {
        let (driver, folder) = (self.driver, self.folder());
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        let mut lab = Command::new(format!("{ROOT}/scripts/rxe-lab"));
        lab.args(["--driver", driver, "--stand"]).arg(&folder);
        let mut process = lab.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answer = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        assert_eq!(answer.trim(), "ready", "these tests need the {driver} lab; see docs/contributing/lab.md");
        process
    }

    fn guests(&'static self, need: Need) -> (Place, Place) {
        let turn = Arc::new(Turn::take(need));
        self.process.get_or_init(|| self.stand());
        let place = |guest| {
            let folder = TempDir::new_in(self.folder().join("out")).unwrap();
            Place { folder, guest: Some((self, guest)), turn: turn.clone() }
        };
        (place(1), place(2))
    }
}

/// A shell in a scratch folder, with `rdmabench` and the project's scripts on its path and the
/// project in `$ROOT`. A test drops one before it asks for the next, or it would wait for itself.
pub struct Place {
    folder: TempDir,
    guest: Option<(&'static Lab, u8)>,
    turn: Arc<Turn>,
}

fn on_this_machine(need: Need) -> Place {
    Place { turn: Arc::new(Turn::take(need)), folder: TempDir::new().unwrap(), guest: None }
}

/// No other test runs meanwhile. For one that checks a timing, needs two cores, or has a short timeout or a sleep.
pub fn here() -> Place {
    on_this_machine(Need::WholeMachine)
}

/// 192.0.2.1 and 192.0.2.2, with a healthy link between them. No other test runs meanwhile.
pub fn guests() -> (Place, Place) {
    RXE.guests(Need::WholeMachine)
}

/// The same places, for a test that is right however slowly it runs, and so may run beside others.
pub mod shared {
    use super::*;

    /// All that it runs keeps to one core.
    pub fn here() -> Place {
        on_this_machine(Need::OneCore)
    }

    pub fn guests() -> (Place, Place) {
        RXE.guests(Need::Guests)
    }

    /// With Soft-iWARP in place of Soft-RoCE.
    pub fn iwarp_guests() -> (Place, Place) {
        SIW.guests(Need::Guests)
    }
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
        // Two guests share no home, and no test may touch the user's own token.
        let token = format!("RDMABENCH_TOKEN=of-the-tests XDG_CONFIG_HOME={SETTINGS}");
        let script = format!(
            "export MODELCARD_DIR='{fabric}' ROOT='{ROOT}' PATH='{binaries}':'{ROOT}/scripts':$PATH {token}\n{script}"
        );
        let mut command;
        if let Some((lab, guest)) = self.guest {
            let script = format!("cd $OUT/{}\n{script}", self.folder.path().file_name().unwrap().display());
            command = Command::new(format!("{ROOT}/scripts/rxe-lab"));
            command.args(["--timeout", "300", "--exec"]).arg(lab.folder()).arg(guest.to_string()).arg(script);
        } else if let Some(core) = self.turn.only_core() {
            // A guest that wants this core comes first, since its kernel has timeouts of its own.
            command = Command::new("taskset");
            command.args(["-c", &core.to_string(), "nice", "bash", "-c"]).arg(script).current_dir(self.folder.path());
        } else {
            command = Command::new("bash");
            command.arg("-c").arg(script).current_dir(self.folder.path());
        }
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

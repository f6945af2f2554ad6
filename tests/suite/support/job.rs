use std::cell::RefCell;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::{Place, Value};

/// Far beyond what any test needs: reaching it is a hang.
const DEADLINE: Duration = Duration::from_secs(295);

/// A running script, which is killed when dropped.
pub struct Job<'a> {
    place: &'a Place,
    name: String,
    script: String,
    child: RefCell<Child>,
}

/// A finished script.
#[derive(Debug)]
pub struct Ran {
    pub script: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if let Some(found) = attempt() {
            return Some(found);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    None
}

impl<'a> Job<'a> {
    pub(super) fn start(place: &'a Place, script: &str) -> Self {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let name = format!(".job{}", JOBS.fetch_add(1, Ordering::Relaxed));
        let wrapped = format!("exec >{name}.out 2>{name}.err; echo $BASHPID >{name}.pid\n{script}");
        Self { child: place.shell(&wrapped).spawn().unwrap().into(), place, name, script: script.into() }
    }

    fn file(&self, kind: &str) -> String {
        self.place.read(&format!("{}.{kind}", self.name))
    }

    pub fn pid(&self) -> u32 {
        eventually(|| self.file("pid").trim().parse().ok()).unwrap()
    }

    pub fn signal(&self, signal: &str) {
        self.place.shell(&format!("kill -{signal} {} 2>/dev/null", self.pid())).status().unwrap();
    }

    /// All that it has printed, once that holds `text` so many times.
    #[track_caller]
    pub fn await_count(&self, text: &str, count: usize) -> String {
        let printed = || self.file("err") + &self.file("out");
        let look = || {
            let has_ended = self.child.borrow_mut().try_wait().unwrap().is_some();
            let printed = printed();
            if printed.matches(text).count() >= count {
                return Some(Some(printed));
            }
            has_ended.then_some(None)
        };
        let found = eventually(look).flatten();
        found.unwrap_or_else(|| panic!("`{}` never said {text:?}, only:\n{}", self.script, printed()))
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) -> String {
        self.await_count(text, 1)
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = eventually(|| self.child.get_mut().try_wait().unwrap());
        let status = status.unwrap_or_else(|| panic!("`{}` hangs, after:\n{}", self.script, self.file("err")));
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        let ran = Ran { script: self.script.clone(), status, stdout: self.file("out"), stderr: self.file("err") };
        assert!(!ran.stderr.contains("panicked"), "{ran:#?}");
        ran
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.child.get_mut().try_wait() {
            self.signal("KILL");
            let _ = self.child.get_mut().wait();
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let Self { script, stdout, stderr, .. } = &self;
        // The cause comes last, where a log that is cut short keeps it.
        let shown = String::from_iter(stdout.chars().skip(stdout.chars().count().saturating_sub(2000)));
        assert_eq!(self.status, status, "`{script}` printed:\n{shown}\n{stderr}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        let printed = format!("{}{}", self.stderr, self.stdout);
        for part in parts {
            assert!(printed.contains(part), "`{}` did not say {part:?}, but:\n{printed}", self.script);
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

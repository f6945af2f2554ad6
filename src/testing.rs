//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same quick run of cases every time.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}

/// Runs the calling test again in a process that `scripts/SCRIPT` starts, and calls `body` there.
pub fn rerun_under(script: &str, body: impl FnOnce()) {
    const MARK: &str = "RDMABENCH_TEST_RERUN";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let program = std::env::current_exe().unwrap().to_string_lossy().into_owned();
    let test = std::thread::current().name().unwrap().to_owned();
    let line = format!("{MARK}=1 {} --include-ignored --exact {test}", crate::units::shell_word(&program));
    let folder = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(format!("{}/scripts/{script}", env!("CARGO_MANIFEST_DIR")));
    if script == "modelcard" {
        command.env("MODELCARD_DIR", folder.path()).env("MODELCARD_DEVICES", "ib,count=2").args(["sh", "-c"]);
    }
    let output = command.arg(line).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

/// Counts what a thread allocates while it has a measured window open.
pub mod windows {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU64, Ordering};

    pub static OPENED: AtomicU64 = AtomicU64::new(0);
    pub static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

    thread_local!(static IS_OPEN: Cell<bool> = const { Cell::new(false) });

    pub fn set_open(is_open: bool) {
        OPENED.fetch_add(is_open.into(), Ordering::Relaxed);
        IS_OPEN.set(is_open);
    }

    struct Counting;

    // SAFETY: every call goes to the system's allocator unchanged.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            ALLOCATIONS.fetch_add(IS_OPEN.get().into(), Ordering::Relaxed);
            // SAFETY: the caller's promise.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(pointer, layout) }
        }
    }

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;
}

/// A made-up sysfs tree, from paths and their contents.
pub fn tree(files: impl IntoIterator<Item = (String, String)>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents + "\n").unwrap();
    }
    root
}

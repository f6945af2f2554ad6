//! Ctrl-C, SIGTERM and a closed terminal: the first asks for an orderly end, and the second exits at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use model::error::{Error, Result, failed};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static OTHER_CAUSE: OnceLock<Error> = OnceLock::new();

fn catch_endings() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, 130, INTERRUPTED.clone())
            .and_then(|_| flag::register(signal, INTERRUPTED.clone()))
            .map_err(|error| failed!("cannot handle signal {signal}: {error}"))?;
    }
    Ok(())
}

fn on_hangup(set: &Arc<AtomicBool>) -> Result<()> {
    flag::register(SIGHUP, set.clone()).map(drop).map_err(|error| failed!("cannot handle SIGHUP: {error}"))
}

pub fn catch() -> Result<()> {
    catch_endings()?;
    // A terminal that closes sends it more than once, and `nohup` asks for it to be ignored.
    if is_ignored(SIGHUP) { Ok(()) } else { on_hangup(&INTERRUPTED) }
}

/// For a daemon. SIGHUP then only sets the flag that this returns.
pub fn catch_with_reload() -> Result<Arc<AtomicBool>> {
    let must_reload = Arc::default();
    catch_endings().and_then(|()| on_hangup(&must_reload)).map(|()| must_reload)
}

/// A write beyond `ulimit -f` then fails with an error, where the signal would kill the process.
pub fn survive_file_size_limit() {
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

#[inline]
pub fn check() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        Err(OTHER_CAUSE.get().cloned().unwrap_or_else(Error::interrupted))
    } else {
        Ok(())
    }
}

/// As if the first signal had come.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Ends every wait of the process as a signal would, but with this cause. A signal that came first stands.
pub fn stop_for(cause: &Error) {
    if check().is_ok() {
        let _ = OTHER_CAUSE.set(cause.clone());
        interrupt();
    }
}

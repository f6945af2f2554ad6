//! Output on a thread of its own, so that a slow reader or a full disk holds up nothing else.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use model::error::{Result, failed};

/// Beyond this much that waits to be written, more is dropped.
const MOST_WAITING_BYTES: usize = 16 << 20;

#[derive(Default)]
struct State {
    waiting_bytes: AtomicUsize,
    unwritten: AtomicU64,
    first_error: OnceLock<String>,
}

pub struct BackgroundWriter {
    name: String,
    texts: mpsc::Sender<String>,
    has_ended: mpsc::Receiver<()>,
    state: Arc<State>,
}

impl BackgroundWriter {
    /// After an error it goes on, since a disk may get room again.
    pub fn start(name: String, mut write: impl FnMut(&str) -> Result<(), String> + Send + 'static) -> Result<Self> {
        let (texts, queue) = mpsc::channel::<String>();
        let (ended, has_ended) = mpsc::channel();
        let state = Arc::<State>::default();
        let (shared, own_name) = (state.clone(), name.clone());
        let drain = move || {
            for text in queue {
                match write(&text) {
                    Ok(()) => _ = shared.unwritten.fetch_sub(1, Ordering::Relaxed),
                    Err(error) if shared.first_error.set(error.clone()).is_ok() => {
                        super::console::note(&format!(
                            "warning: cannot write to {own_name} ({error}); the run goes on"
                        ));
                    }
                    Err(_) => {}
                }
                shared.waiting_bytes.fetch_sub(text.len(), Ordering::Relaxed);
            }
            drop(ended);
        };
        std::thread::Builder::new()
            .name("output".into())
            .spawn(drain)
            .map_err(|error| failed!("cannot start a thread: {error}"))?;
        Ok(Self { name, texts, has_ended, state })
    }

    /// Never waits.
    pub fn write(&self, text: String) {
        self.state.unwritten.fetch_add(1, Ordering::Relaxed);
        if self.state.waiting_bytes.load(Ordering::Relaxed) < MOST_WAITING_BYTES {
            self.state.waiting_bytes.fetch_add(text.len(), Ordering::Relaxed);
            let _ = self.texts.send(text);
        }
    }

    /// Fails if anything has not been written within this time.
    pub fn finish(self, time_limit: Duration) -> Result<()> {
        drop(self.texts);
        let _ = self.has_ended.recv_timeout(time_limit);
        match (self.state.unwritten.load(Ordering::Relaxed), self.state.first_error.get()) {
            (0, _) => Ok(()),
            (count, Some(error)) => {
                Err(failed!("{count} writes to {} failed ({error}); make room, or choose another place", self.name))
            }
            (count, None) => {
                Err(failed!("{count} writes to {} were dropped, since its reader did not keep up", self.name))
            }
        }
    }
}

#[test]
fn a_reader_that_has_stopped_costs_bounded_memory_and_is_reported() {
    let (_never, stuck) = mpsc::channel::<()>();
    let writer = BackgroundWriter::start("it".into(), move |_| stuck.recv().or(Ok(()))).unwrap();
    (0..100).for_each(|_| writer.write("x".repeat(1 << 20)));
    assert_eq!(writer.state.waiting_bytes.load(Ordering::Relaxed), MOST_WAITING_BYTES);
    assert!(writer.finish(Duration::ZERO).unwrap_err().to_string().starts_with("100 writes to it were dropped"));
}

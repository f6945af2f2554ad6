//! A port's counters, from sysfs.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::device::{Counters, Port};
use crate::host::read_value;

/// The kernel counts a cached value's age in timer ticks, of up to 10 ms.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct CounterReader {
    last_read: Mutex<Option<Instant>>,
}

impl CounterReader {
    /// The kernel answers from a cache for `lifespan` ms after each read, so that is waited out.
    pub fn read(&self, port: &Port) -> Counters {
        let folder = Path::new("/sys/class/infiniband").join(&port.device).join("ports").join(port.port.to_string());
        let mut last_read = self.last_read.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let lifespan = read_value(folder.join("hw_counters/lifespan")).and_then(|millis| millis.parse().ok());
        if let (Some(last), Some(millis)) = (*last_read, lifespan) {
            std::thread::sleep((Duration::from_millis(millis) + TICK).saturating_sub(last.elapsed()));
        }
        let files = ["counters", "hw_counters"].into_iter().filter_map(|name| folder.join(name).read_dir().ok());
        let counters = files
            .flatten()
            .flatten()
            .filter(|file| file.file_name() != "lifespan")
            .filter_map(|file| Some((file.file_name().into_string().ok()?, read_value(file.path())?.parse().ok()?)))
            .collect();
        *last_read = Some(Instant::now());
        counters
    }
}

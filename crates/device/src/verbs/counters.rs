//! A port's counters, from sysfs, with the pause counters of its Ethernet interfaces.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use model::hardware::{Counters, LinkLayer, Port, counts_pauses};

use crate::host::{network, read_value};

/// The kernel counts a cached value's age in timer ticks, of up to 10 ms.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct CounterReader {
    last_read: Mutex<Option<Instant>>,
}

impl CounterReader {
    /// The kernel answers from a cache for `lifespan` ms after each read, so that is waited out.
    pub fn read(&self, port: &Port) -> Counters {
        let device = Path::new("/sys/class/infiniband").join(&port.device);
        let folder = device.join("ports").join(port.port.to_string());
        // cxgb4 counts for the whole device.
        let of_driver =
            Some(folder.join("hw_counters")).filter(|own| own.exists()).unwrap_or(device.join("hw_counters"));
        let mut last_read = self.last_read.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let lifespan = read_value(of_driver.join("lifespan")).and_then(|millis| millis.parse().ok());
        if let (Some(last), Some(millis)) = (*last_read, lifespan) {
            std::thread::sleep((Duration::from_millis(millis) + TICK).saturating_sub(last.elapsed()));
        }
        let files = [folder.join("counters"), of_driver].into_iter().filter_map(|folder| folder.read_dir().ok());
        let mut counters: Counters = files
            .flatten()
            .flatten()
            .filter(|file| file.file_name() != "lifespan")
            .filter_map(|file| Some((file.file_name().into_string().ok()?, read_value(file.path())?.parse().ok()?)))
            .collect();
        if port.link_layer == LinkLayer::Ethernet && !port.software {
            let statistics = port.attachment.interfaces.iter().flat_map(|name| network::statistics(name));
            for (name, value) in statistics.filter(|(name, _)| counts_pauses(name)) {
                let sum = counters.entry(name).or_default();
                *sum = sum.wrapping_add(value);
            }
        }
        *last_read = Some(Instant::now());
        counters
    }
}

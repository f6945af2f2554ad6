//! Reading this host's ports every few seconds, and opening those that have become usable.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::time::Duration;

use device::Device;
use device::endpoint::NO_DEVICE;
use device::verbs::{self, CounterReader, DatagramPort, DatagramSpec, DeviceCall, VerbsDevice};
use model::error::{Error, Kind, Result, failed, usage};
use model::hardware::{CounterKind, Endpoint, Port, UnusablePort};
use model::report::monitor::WatchedPort;
use model::units::counted;

use super::{MonitorConfig, News};

const PAUSE: Duration = Duration::from_secs(5);
/// Reading a port's table of GIDs costs as much as many seconds of probes, so it mostly waits for a sign of change.
const BETWEEN_DISCOVERIES: u64 = 24;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A host may have hundreds of virtual functions. The fastest active ports come first.
const MOST_WATCHED: usize = 64;
pub const MOST_OPEN: usize = 32;
/// For a few ticks' probes of every peer, and the answers to this monitor's.
const RECEIVES: u32 = 512;

pub struct PortNews {
    pub watched: WatchedPort,
    /// One for each GID. Empty if it cannot be used, and then `unusable` may say more.
    pub endpoints: Vec<Endpoint>,
    pub unusable: Option<UnusablePort>,
    /// It takes the place of the one that was open.
    pub opened: Option<DatagramPort>,
    pub note: Option<String>,
    /// A setting that it cannot take.
    refusal: Option<Error>,
}

#[derive(Default)]
struct Known {
    /// The monitor drops one that fails.
    device: Weak<VerbsDevice>,
    was_open: bool,
    has_timestamps: Option<bool>,
    /// What the log last said of it.
    said: String,
}

pub struct PortWatcher {
    config: MonitorConfig,
    known: BTreeMap<String, Known>,
    ports: Vec<Port>,
    glance: Option<String>,
    has_changed: bool,
}

impl PortWatcher {
    pub fn new(config: MonitorConfig) -> Self {
        Self { config, known: BTreeMap::new(), ports: Vec::new(), glance: None, has_changed: false }
    }

    /// Fails for settings that name no port. One that is only down may come up.
    pub fn first_look(&mut self) -> Result<Vec<PortNews>> {
        let selection = &self.config.selection;
        if selection.named_devices().is_some_and(|names| names.iter().any(|name| name == model::hardware::shm::NAME)) {
            return Err(usage!("shm has no fabric to watch; run the monitor on a card, or on Soft-RoCE"));
        }
        match selection.candidates(None) {
            Err(error) if error.kind() != Kind::Failed => Err(error),
            _ if verbs::device_names()?.is_empty() => Err(failed!("{NO_DEVICE}")),
            _ => {
                self.discover();
                let all = self.look();
                all.iter().find_map(|news| news.refusal.clone()).map_or(Ok(all), Err)
            }
        }
    }

    pub fn watch(mut self, news: &SyncSender<News>) {
        for look in 1_u64.. {
            std::thread::sleep(PAUSE);
            // A GID follows its address a moment later, so a change has the ports read twice.
            let had_changed = self.has_changed;
            self.take_glance();
            let is_in_doubt = had_changed || self.has_changed || look.is_multiple_of(BETWEEN_DISCOVERIES);
            if is_in_doubt {
                self.discover();
            }
            let has_closed = self.known.values().any(|known| known.was_open && known.device.strong_count() == 0);
            if (is_in_doubt || has_closed || look.is_multiple_of(2)) && news.send(News::Ports(self.look())).is_err() {
                return;
            }
        }
    }

    fn take_glance(&mut self) {
        let glance = verbs::glance(&self.ports);
        (self.has_changed, self.glance) = (glance.is_none() || glance != self.glance, glance);
    }

    fn discover(&mut self) {
        let named = self.config.selection.named_devices();
        self.ports = verbs::discover(named.as_deref()).unwrap_or_default().ports;
        // A device that has never answered must not go unseen.
        for name in named.unwrap_or_else(|| verbs::device_names().unwrap_or_default()) {
            if self.known.len() < MOST_WATCHED && self.ports.iter().all(|port| port.device != name) {
                self.known.entry(name).or_default();
            }
        }
    }

    fn look(&mut self) -> Vec<PortNews> {
        let mut ports = self.ports.clone();
        let selection = &self.config.selection;
        ports.retain(|port| selection.port.is_none_or(|number| number == port.port));
        ports.sort_by_key(|port| (!port.is_active(), std::cmp::Reverse(port.link_gbits.map(|gbits| gbits as u64))));
        let mut calls = BTreeMap::new();
        for (place, port) in ports.into_iter().enumerate() {
            if self.known.len() < MOST_WATCHED || self.known.contains_key(&port.name()) {
                let (name, config) = (port.name(), self.config.clone());
                let open = self.known.entry(name.clone()).or_default().device.upgrade();
                calls.insert(
                    name,
                    DeviceCall::start(&port.device.clone(), move || Ok(read(port, open, &config, place))),
                );
            }
        }
        let mut all = Vec::new();
        for (name, known) in &mut self.known {
            let (mut news, said) = calls.remove(name).and_then(|call| call.finish(TIMEOUT).ok()).unwrap_or_else(|| {
                let watched = WatchedPort { device: name.clone(), state: "gone".into(), ..WatchedPort::default() };
                (PortNews::of(watched), "it is gone, or does not answer; look in dmesg".into())
            });
            if let Some(port) = &news.opened {
                (known.device, known.has_timestamps) = (Arc::downgrade(&port.device), Some(port.has_stamps()));
            }
            known.was_open = !news.endpoints.is_empty();
            news.watched.has_timestamps = known.has_timestamps;
            news.note = (known.said != said).then(|| format!("{name}: {said}"));
            known.said = said;
            all.push(news);
        }
        all
    }
}

impl PortNews {
    fn of(watched: WatchedPort) -> Self {
        Self { watched, endpoints: Vec::new(), unusable: None, opened: None, note: None, refusal: None }
    }
}

/// With what the log is to say of it.
fn read(port: Port, open: Option<Arc<VerbsDevice>>, config: &MonitorConfig, place: usize) -> (PortNews, String) {
    let counters = CounterReader::default().read(&port);
    let mut news = PortNews::of(WatchedPort {
        device: port.name(),
        state: port.state.clone(),
        link_gbits: if port.is_active() { port.link_gbits } else { None },
        pcie: port.attachment.pcie,
        network: Some(port.network().into()),
        part: port.attachment.card.part.clone(),
        link_errors: [CounterKind::LinkErrors.total(&counters), device::audit::errors_after_fec(&port)]
            .into_iter()
            .flatten()
            .reduce(u64::saturating_add),
        retransmits: CounterKind::Retransmits.total(&counters),
        congestion_signals: CounterKind::Congestion.total(&counters),
        ..WatchedPort::default()
    });
    news.unusable = Some(UnusablePort::of(&port));
    let said = if !port.is_active() {
        port.state
    } else if place >= MOST_OPEN {
        format!("active, and not probed, since {MOST_OPEN} other ports are; choose among them with --rails")
    } else {
        let kind = port.kind();
        match make_usable(port, open, config, &mut news) {
            Ok(()) => format!("active, {kind}"),
            Err(error) => {
                news.refusal = Some(error.clone()).filter(|error| error.option() == Some("--pkey-index"));
                format!("active, and not probed: {error}")
            }
        }
    };
    (news, said)
}

fn make_usable(port: Port, open: Option<Arc<VerbsDevice>>, config: &MonitorConfig, news: &mut PortNews) -> Result<()> {
    let mut endpoints = config.selection.narrow(vec![port])?;
    let mut first = endpoints[0].clone();
    match open.filter(|device| device.check_health().is_ok()).map(|device| device.complete(&mut first)) {
        Some(Ok(())) => {}
        _ => {
            let device = VerbsDevice::open_plainly(first)?;
            first = device.endpoint().clone();
            news.watched.mtu_bytes = Some(first.port.mtu_bytes);
            let port = &first.port;
            let pkey_index = config.pkey_index.unwrap_or_else(|| port.usual_pkey_index(port));
            if pkey_index >= port.limits.pkeys.max(1) {
                let (name, keys) = (port.name(), counted(port.limits.pkeys.into(), "partition key"));
                return Err(usage!("{name} has {keys}, from index 0; lower --pkey-index").about("--pkey-index"));
            }
            let paths = if port.is_roce() { config.paths } else { 1 };
            let spec = DatagramSpec { paths, receives: RECEIVES, settings: config.settings, pkey_index, sleeps: true };
            news.opened = Some(DatagramPort::open(device, &spec)?);
        }
    }
    news.watched.mtu_bytes = Some(first.port.mtu_bytes);
    for endpoint in &mut endpoints {
        (endpoint.port, endpoint.needs_grh) = (first.port.clone(), first.needs_grh);
    }
    news.endpoints = endpoints;
    Ok(())
}

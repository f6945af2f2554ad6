//! A choice of ports in the form of `NCCL_IB_HCA`.

use crate::units::Parsed;

#[derive(Clone, Debug)]
pub struct PortFilter {
    /// Where it came from, for messages.
    pub setting: String,
    /// After a `^`, it lists the ports to leave out.
    excludes: bool,
    /// After a `=`, the names are whole. Otherwise mlx5_1 also stands for mlx5_10.
    is_exact: bool,
    entries: Vec<(String, Option<u8>)>,
}

impl PortFilter {
    pub fn parse(text: &str, setting: &str) -> Parsed<Self> {
        let (excludes, text) = text.strip_prefix('^').map_or((false, text), |rest| (true, rest));
        let (is_exact, text) = text.strip_prefix('=').map_or((false, text), |rest| (true, rest));
        let mut entries = Vec::new();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let mut fields = entry.split(':');
            let name = fields.next().unwrap_or_default().to_owned();
            let port = fields.next().filter(|port| !port.is_empty()).map(str::parse).transpose();
            entries.push((name, port.map_err(|_| format!("write a port as mlx5_0:1, and not as {entry:?}"))?));
        }
        if entries.is_empty() {
            return Err("it names no device; list some, as in mlx5_0,mlx5_1, or unset it".into());
        }
        Ok(Self { setting: setting.into(), excludes, is_exact, entries })
    }

    fn matches(&self, (name, port): &(String, Option<u8>), device: &str, number: Option<u8>) -> bool {
        let has_name = if self.is_exact { device == name } else { device.starts_with(name) };
        has_name && port.zip(number).is_none_or(|(listed, own)| listed == own)
    }

    /// A device that does not answer has no port's number.
    pub fn admits(&self, device: &str, port: Option<u8>) -> bool {
        self.entries.iter().any(|entry| self.matches(entry, device, port)) != self.excludes
    }

    /// The names that it asks for, and that stand for none of these devices.
    pub fn idle_names(&self, devices: &[String]) -> Vec<&str> {
        let is_idle = |entry: &&(String, Option<u8>)| !devices.iter().any(|device| self.matches(entry, device, None));
        self.entries.iter().filter(|entry| !self.excludes && is_idle(entry)).map(|(name, _)| name.as_str()).collect()
    }
}

#[test]
fn names_are_prefixes_unless_marked_and_may_have_ports() {
    let ports = [("mlx5_0", 1), ("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1)];
    let admitted = |text| {
        let filter = PortFilter::parse(text, "").unwrap();
        ports.map(|(device, port)| u8::from(filter.admits(device, Some(port))))
    };
    assert_eq!(admitted("mlx5"), [1, 1, 1, 1]);
    assert_eq!(admitted("mlx5_1"), [0, 1, 1, 1]);
    assert_eq!(admitted("=mlx5_0:1, mlx5_1:2,"), [1, 0, 1, 0]);
    assert_eq!(admitted("^=mlx5_1"), [1, 0, 0, 1]);
    assert!(PortFilter::parse("^", "").is_err() && PortFilter::parse("mlx5_0:x", "").is_err());
}

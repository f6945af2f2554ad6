//! One run of perftest, as one end printed it.

use std::collections::HashMap;

use super::lines::squeeze;

/// A line, from 1, and what is wrong there.
pub type Remark = (usize, String);

/// Keys are those of perftest's JSON, in lower case and without `_`, and the constants below.
pub type Fields = HashMap<String, String>;

/// A table's unit of bandwidth.
pub const UNIT: &str = "unit";
/// A number from `--output=`.
pub const BARE: &str = "bare";
/// The kind of memory, the number of its GPU, and whether that was a dma-buf.
pub const MEMORY: &str = "memory";
pub const GPU: &str = "gpu";
pub const DMABUF: &str = "dmabuf";
/// The end waited for a client.
pub const WAITED: &str = "waited";
/// The first QP of each end, and this end's address on the fabric.
pub const LOCAL: &str = "localqp";
pub const REMOTE: &str = "remoteqp";
pub const ADDRESS: &str = "address";

/// As printed above a table, without spaces.
const LABELS: [&str; 17] = [
    "device",
    "numberofqps",
    "connectiontype",
    "usingsrq",
    "pcierelaxorder",
    "txdepth",
    "rxdepth",
    "postlist",
    "cqmoderation",
    "mtu",
    "linktype",
    "maxinlinedata",
    "outstandreads",
    "rdmacmqps",
    "tos",
    "userocmmemory",
    "usemusamemory",
];
/// How each kind of memory announces itself.
const MEMORIES: [(&str, &str); 8] = [
    ("initializingcuda", "cuda"),
    ("cumemalloc()", "cuda"),
    ("usingrocmdevice", "rocm"),
    ("initializingmusa", "musa"),
    ("initializingmlu", "mlu"),
    ("neuronrtvisiblecoresis", "neuron"),
    ("allocatedmmapbuffer", "mmap"),
    ("hostallocationselected", "cuda malloc"),
];

#[derive(Debug, Default)]
pub struct Run {
    pub line: usize,
    pub host: Option<String>,
    pub settings: Fields,
    pub rows: Vec<Row>,
    /// The settings that the server printed, where both ends are in the logs.
    pub server: Option<Fields>,
}

#[derive(Debug)]
pub struct Row {
    pub file: usize,
    pub line: usize,
    pub cells: Fields,
}

/// No setting is longer, and each is copied into every result of its run.
pub fn clipped(value: &str) -> String {
    value.chars().take(128).collect()
}

/// Notes what perftest says as it starts, which may come before a run's title. `line` is squeezed.
pub fn read_preamble(line: &str, fields: &mut Fields) {
    let number_after = |start: &str| {
        let digits: String = line.strip_prefix(start)?.chars().take_while(char::is_ascii_digit).take(9).collect();
        Some((GPU, digits))
    };
    let cuda_kind = line.strip_prefix("allocatedgpubufferofa").and_then(|rest| rest.split_once("fortypecudamem"));
    let found = [
        MEMORIES.iter().find(|(start, _)| line.starts_with(start)).map(|(_, kind)| (MEMORY, (*kind).to_owned())),
        cuda_kind.filter(|(_, kind)| *kind != "device").map(|(_, kind)| (MEMORY, format!("cuda {}", clipped(kind)))),
        ["pickingdeviceno.", "pickinggpunumber", "usingrocmdevicewithid:"].into_iter().find_map(number_after),
        line.starts_with("usingdma-buffor").then(|| (DMABUF, "on".into())),
        line.starts_with("*waitingforclient").then(|| (WAITED, "on".into())),
    ];
    fields.extend(found.into_iter().flatten().map(|(key, value)| (key.to_owned(), value)));
    // The run ended here, and what it said is not true of the next.
    if ["couldn't", "failedto", "unableto"].iter().any(|start| line.starts_with(start)) {
        fields.clear();
    }
}

/// No label that follows a number in an address starts with such a digit.
fn hex_digits(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_hexdigit()).next().unwrap_or_default()
}

/// Its number and its first PSN.
fn qp(address: &str) -> Option<String> {
    // C prints 0 without its prefix.
    let after = |label| Some(hex_digits(address.split_once(label)?.1.trim_start_matches("0x")));
    Some(format!("{} {}", after("qpn")?, after("psn")?))
}

/// perftest prints a GID as 16 decimal bytes.
fn address(gid: &str) -> Option<String> {
    let bytes: Vec<u8> = gid.split(':').map(|byte| byte.parse().ok()).collect::<Option<_>>()?;
    let address = std::net::Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?);
    // With -g it prints the group's in place of its own.
    let address = address.to_canonical();
    (!address.is_unspecified() && !address.is_multicast()).then(|| address.to_string())
}

impl Run {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    fn set_once(&mut self, key: &str, value: &str) {
        self.settings.entry(key.into()).or_insert_with(|| clipped(value));
    }

    /// Higher for the end that is more surely the server. Only a client prints its depth, unless both send.
    pub fn server_signs(&self) -> u8 {
        let lacks_depth = self.get("connectiontype").is_some() && self.get("txdepth").is_none();
        2 * u8::from(lacks_depth) + u8::from(self.get(WAITED).is_some())
    }

    /// Reads a line between the title and the table. It may hold two settings, each a label, a colon and a word.
    pub fn read_setting(&mut self, text: &str, squeezed: &str) {
        if let Some(rest) = squeezed.strip_prefix("localaddress:lid") {
            let lid = u16::from_str_radix(hex_digits(rest.trim_start_matches("0x")), 16).ok().filter(|lid| *lid != 0);
            lid.into_iter().for_each(|lid| self.set_once(ADDRESS, &format!("LID {lid}")));
            qp(rest).into_iter().for_each(|qp| self.set_once(LOCAL, &qp));
        } else if let Some(rest) = squeezed.strip_prefix("remoteaddress:lid") {
            qp(rest).into_iter().for_each(|qp| self.set_once(REMOTE, &qp));
        } else if let Some(gid) = squeezed.strip_prefix("gid:") {
            if self.get(REMOTE).is_none()
                && let Some(own) = address(gid)
            {
                self.set_once(ADDRESS, &own);
            }
        } else if squeezed.starts_with("waitingforclient") {
            self.set_once(WAITED, "on");
        } else {
            for (label, value) in text.split(':').zip(text.split(':').skip(1)) {
                let label = squeeze(label);
                let value = value.split_whitespace().next().unwrap_or_default();
                let known = LABELS.iter().find(|known| label.ends_with(*known) && !label.ends_with("recvpostlist"));
                known
                    .into_iter()
                    .for_each(|key| self.set_once(key, value.trim_end_matches("[B]").trim_end_matches("[b]")));
            }
        }
    }
}

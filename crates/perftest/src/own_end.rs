//! The flags that concern only the end that is given them: its ports, and its memory.

use std::path::Path;
use std::sync::Arc;

use device::PortSelection;
use link::OwnSettings;
use model::error::{Result, usage};
use model::hardware::{LinkLayer, RailChoice};
use model::text::{self, FileKind};
use model::units::{join, printable};
use render::console;

use super::flags::Flags;

/// Words of 32 bits, whose low bytes come first.
pub fn parse_payload(text: &str) -> Result<Arc<[u8]>, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let bytes_of = |(place, word): (usize, &str)| {
        let digits = word.get(2..).filter(|digits| digits.len() == 8 && word[..2].eq_ignore_ascii_case("0x"));
        let value =
            digits.filter(|digits| !digits.starts_with('+')).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let shown = || printable(&String::from_iter(word.chars().take(20).chain(word.chars().nth(20).map(|_| '…'))));
        value.map(u32::to_le_bytes).ok_or_else(|| format!("word {} is {:?}", place + 1, shown()))
    };
    let words: Vec<_> = words.enumerate().map(bytes_of).collect::<Result<_, _>>()?;
    if words.is_empty() { Err("it is empty".into()) } else { Ok(words.concat().into()) }
}

fn read_payload(path: &Path) -> Result<Arc<[u8]>> {
    parse_payload(&text::read(path, FileKind::Payload)?)
        .map_err(|reason| usage!("{}: {reason}; write words as in 0xaaaaaaaa,0xbbbbbbbb", path.display()))
}

impl Flags {
    pub fn own_settings(&self) -> Result<OwnSettings> {
        Ok(OwnSettings {
            dlid: self.dlid.filter(|lid| *lid != 0),
            flow_labels: self.flow_label.iter().flat_map(|labels| labels.0.clone()).collect(),
            group: self.mgid,
            completion_vector: self.vector.unwrap_or(0),
            null_mr: self.use_null_mr,
            mapped_file: self.mmap.clone().map(|path| (path, self.mmap_offset.unwrap_or(0))),
            payload: self.payload_file_path.as_deref().map(read_payload).transpose()?,
        })
    }

    pub fn selection(&self) -> Result<PortSelection> {
        let mut selection = PortSelection {
            device: self.device.clone(),
            port: Some(self.ib_port),
            gid_index: self.gid_index,
            needs_ipv6: self.ipv6,
            ..Default::default()
        };
        if self.force_link.as_deref().is_some_and(|link| link.eq_ignore_ascii_case("Ethernet")) && !self.rdma_cm {
            let is_infiniband =
                selection.candidates(None)?.iter().all(|end| end.port.link_layer == LinkLayer::Infiniband);
            selection.gid_index = selection.gid_index.or(is_infiniband.then_some(0));
        }
        if self.dualport { both_ports(selection) } else { Ok(selection) }
    }
}

/// Cards since the ConnectX-4 show each port as a device, so there the second port is the next device.
fn both_ports(selection: PortSelection) -> Result<PortSelection> {
    let any = PortSelection { device: None, port: None, ..selection.clone() };
    let mut ports: Vec<_> = any.candidates(None)?.into_iter().map(|endpoint| endpoint.port).collect();
    ports.sort_by_key(|port| (port.attachment.position, port.port));
    ports.dedup_by(|a, b| a.is_same(b));
    let from_named = ports.iter().skip_while(|port| selection.device.as_ref().is_some_and(|name| port.device != *name));
    let [first, second] = Vec::from_iter(from_named.take(2))[..] else {
        return Err(usage!("-O needs a second active port, on the same device or the next; see `rdmabench devices`"));
    };
    let mut names = vec![first.device.clone(), second.device.clone()];
    names.dedup();
    console::note(&format!(
        "note: -O runs on {}, each with a thread of its own",
        join([first.name(), second.name()], " and ")
    ));
    Ok(PortSelection { rails: Some(RailChoice::Devices(names)), ..any })
}

#[test]
fn a_payload_is_little_endian_words() {
    assert_eq!(*parse_payload("0x04030201,\r\n0X000000ff\n").unwrap(), [1, 2, 3, 4, 255, 0, 0, 0]);
    for (text, reason) in
        [("", "empty"), ("0x1", "word 1"), ("0x00000000,é0000000a", "word 2"), ("0x+0000001", "word 1")]
    {
        assert!(parse_payload(text).unwrap_err().contains(reason), "{text}");
    }
}

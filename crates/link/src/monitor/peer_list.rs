//! `--peers`: names, addresses and Slurm's lists of them, each perhaps with a port.

use std::collections::HashSet;

use model::plan::hostlist;
use model::units::{Parsed, printable};

use super::DEFAULT_PORT;
use crate::control::Address;

const MOST_PEERS: usize = 65_536;

#[derive(Clone, Debug, PartialEq)]
pub struct ListedPeer {
    /// As it was listed, in lower case, and without a port that goes without saying.
    pub name: String,
    pub address: Address,
}

fn words_of(line: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let ends_word = move |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c.is_whitespace() || "\"';".contains(c) || c == ',' && !is_in_brackets
    };
    // An MPI hostfile has words such as slots=8 after each name.
    line.split('#')
        .next()
        .unwrap_or_default()
        .split(ends_word)
        .filter(|word| !word.is_empty() && !word.starts_with("slots=") && !word.starts_with("max_slots="))
}

fn parse_one(name: String, usual_port: u16) -> Parsed<ListedPeer> {
    let address = Address::parse(&name).and_then(|address| {
        let is_plain = address.host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c));
        match address.port {
            _ if !is_plain || address.host.len() > 255 => Err("it is not a host's name or address".into()),
            Some(0) => Err("no monitor listens on port 0".into()),
            port => Ok(Address { port: port.or(Some(usual_port)), ..address }),
        }
    });
    match address {
        Ok(address) if usual_port == DEFAULT_PORT && address.port == Some(DEFAULT_PORT) => {
            Ok(ListedPeer { name: address.host.clone(), address })
        }
        Ok(address) => Ok(ListedPeer { name, address }),
        Err(reason) => Err(format!("{name:.80}: {reason}")),
    }
}

/// In the order of the text, each once.
pub fn parse_peers(text: &str, usual_port: u16) -> Parsed<Vec<ListedPeer>> {
    let (mut peers, mut seen, mut count) = (Vec::new(), HashSet::new(), 0);
    let has_lines = text.trim().contains(['\n', '\r']);
    for (number, line) in (1..).zip(text.to_lowercase().lines().flat_map(|line| line.split('\r'))) {
        let at_line = |reason: String| printable(&if has_lines { format!("line {number}: {reason}") } else { reason });
        for word in words_of(line) {
            // Brackets at the start hold an IPv6 address.
            let names =
                if word.starts_with('[') { vec![word.to_owned()] } else { hostlist::expand(word).map_err(at_line)? };
            count += names.len();
            if count > MOST_PEERS {
                return Err(at_line(format!("there are more than {MOST_PEERS} peers")));
            }
            for name in names {
                let peer = parse_one(name, usual_port).map_err(at_line)?;
                peers.extend(seen.insert(peer.address.to_string()).then_some(peer));
            }
        }
    }
    Ok(peers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn addresses(text: &str) -> Parsed<String> {
        Ok(model::units::join(parse_peers(text, 7)?.iter().map(|peer| &peer.address), " "))
    }

    #[test]
    fn every_way_to_list_the_same_peers_gives_them_once() {
        for text in [
            "n[1-2],[::1]:9,10.0.0.1",
            "# rack 1\r\nN1 slots=8\r\n\r\nn2:7  # spare\r\n[::1]:9\r\n10.0.0.[1]\r\nn1\r\n",
            "\"n1\";\"n2\"\r[::1]:9,\t10.0.0.1,,",
        ] {
            assert_eq!(addresses(text).unwrap(), "n1:7 n2:7 [::1]:9 10.0.0.1:7", "{text:?}");
        }
    }

    #[test]
    fn a_bad_entry_is_named_with_its_line() {
        for (text, reason) in [
            ("n1\nn2:99999", "line 2: n2:99999: \"99999\" is not a port"),
            ("n1:0", "n1:0: no monitor listens"),
            ("a\nb\n<html>", "line 3: <html>: it is not a host's name"),
            ("n[1-70000]", "there are more than 65536 peers"),
            ("n[2-1]", "n[2-1] is not a list"),
        ] {
            assert!(addresses(text).unwrap_err().starts_with(reason), "{:?}", addresses(text));
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]
        #[test]
        fn any_text_gives_peers_that_read_back_alike(text in "[n1-3:,\\[\\]#\n \\-é]{0,12}") {
            if let Ok(peers) = parse_peers(&text, 7) {
                let names = model::units::join(peers.iter().map(|peer| &peer.name), "\n");
                prop_assert_eq!(parse_peers(&names, 7), Ok(peers));
            }
        }
    }
}

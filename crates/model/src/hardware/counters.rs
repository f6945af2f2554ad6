//! What the port counters of the various drivers mean. The names are those of Linux's drivers.

use std::collections::BTreeMap;

pub type Counters = BTreeMap<String, u64>;

/// Added to the name of a counter that has stopped at its maximum.
const STUCK_SUFFIX: &str = "_stuck";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CounterKind {
    PacketsSent,
    PacketsReceived,
    /// Headers included.
    BytesSent,
    BytesReceived,
    /// Signs that a reliable transport had to send again.
    Retransmits,
    ReceiverNotReady,
    LinkErrors,
    Congestion,
}

use CounterKind::*;

/// For each driver, the counters of each kind. No name means two things.
const DRIVERS: &[(&str, &[(CounterKind, &str)])] = &[
    (
        "the InfiniBand standard",
        &[
            (PacketsSent, "port_xmit_packets"),
            (PacketsReceived, "port_rcv_packets"),
            (BytesSent, "port_xmit_data"),
            (BytesReceived, "port_rcv_data"),
            (
                LinkErrors,
                "symbol_error link_downed link_error_recovery local_link_integrity_errors \
                 excessive_buffer_overrun_errors port_rcv_errors port_xmit_discards",
            ),
            (Congestion, "port_xmit_wait"),
        ],
    ),
    (
        "mlx5",
        &[
            (
                Retransmits,
                "duplicate_request packet_seq_err out_of_sequence implied_nak_seq_err local_ack_timeout_err \
                 roce_adp_retrans",
            ),
            (ReceiverNotReady, "rnr_nak_retry_err out_of_buffer"),
            (LinkErrors, "rx_icrc_encapsulated"),
            (Congestion, "np_cnp_sent rp_cnp_handled rp_cnp_ignored np_ecn_marked_roce_packets"),
        ],
    ),
    (
        "mlx4",
        &[(Retransmits, "rq_num_oos sq_num_oos rq_num_dup sq_num_to"), (ReceiverNotReady, "rq_num_rnr sq_num_rnr")],
    ),
    (
        "rxe",
        &[
            (PacketsSent, "sent_pkts"),
            (PacketsReceived, "rcvd_pkts"),
            (Retransmits, "completer_retry_err rcvd_seq_err out_of_seq_request"),
            (ReceiverNotReady, "rcvd_rnr_err send_rnr_err"),
        ],
    ),
    (
        "bnxt_re and efa",
        &[
            (PacketsSent, "tx_pkts"),
            (PacketsReceived, "rx_pkts"),
            (BytesSent, "tx_bytes"),
            (BytesReceived, "rx_bytes"),
            (Retransmits, "to_retransmits seq_err_naks_rcvd dup_req oos_drop_count"),
            (ReceiverNotReady, "rnr_naks_rcvd rx_out_of_buffer"),
            (LinkErrors, "tx_roce_errors tx_roce_discards rx_roce_errors rx_roce_discards"),
            (Congestion, "tx_cnp_pkts rx_cnp_pkts rx_ecn_marked_pkts"),
        ],
    ),
    (
        "efa, which has only the first before Nitro v4",
        &[
            // These reached the card, which then had no place for them.
            (ReceiverNotReady, "rx_drops"),
            (Retransmits, "retrans_pkts retrans_timeout_events"),
            (LinkErrors, "unresponsive_remote_events impaired_remote_conn_events"),
        ],
    ),
    (
        "irdma",
        &[
            (PacketsSent, "ip4OutPkts ip6OutPkts"),
            (PacketsReceived, "ip4InPkts ip6InPkts"),
            (BytesSent, "ip4OutOctets ip6OutOctets"),
            (BytesReceived, "ip4InOctets ip6InOctets"),
            (Retransmits, "tcpRetransSegs RetransSegs"),
            (
                LinkErrors,
                "ip4InDiscards ip6InDiscards ip4InTruncatedPkts ip6InTruncatedPkts tcpInProtoErrors InProtoErrors",
            ),
            (Congestion, "cnpSent cnpHandled cnpIgnored RxECNMrkd"),
        ],
    ),
    (
        "hns",
        &[
            (PacketsSent, "tx_pkt"),
            (PacketsReceived, "rx_pkt"),
            (LinkErrors, "tx_err_pkt rx_err_pkt"),
            (Congestion, "tx_cnp_pkt rx_cnp_pkt ecn_doorbell"),
        ],
    ),
    (
        "cxgb4",
        &[
            (PacketsSent, "ip4OutSegs ip6OutSegs"),
            (PacketsReceived, "ip4InSegs ip6InSegs"),
            (Retransmits, "ip4RetransSegs ip6RetransSegs"),
        ],
    ),
    (
        "erdma",
        &[
            (PacketsSent, "tx_packets_cnt"),
            (PacketsReceived, "rx_packets_cnt"),
            (BytesSent, "tx_bytes_cnt"),
            (BytesReceived, "rx_bytes_cnt"),
            (LinkErrors, "tx_disable_drop_cnt rx_disable_drop_cnt"),
            (Congestion, "tx_bps_limit_drop_cnt tx_pps_limit_drop_cnt rx_bps_limit_drop_cnt rx_pps_limit_drop_cnt"),
        ],
    ),
    (
        "ionic",
        &[
            (PacketsSent, "tx_rdma_ucast_pkts"),
            (PacketsReceived, "rx_rdma_ucast_pkts"),
            (BytesSent, "tx_rdma_ucast_bytes"),
            (BytesReceived, "rx_rdma_ucast_bytes"),
            // The last is spelled so by the driver.
            (Retransmits, "tx_rdma_retx_pkts tx_rdma_ack_timeout req_rx_pkt_seq_err resp_rx_outouf_seq"),
            (ReceiverNotReady, "resp_rx_outof_buf"),
            (Congestion, "rx_rdma_ecn_pkts rx_rdma_cnp_pkts tx_rdma_cnp_pkts"),
        ],
    ),
    (
        "mana",
        &[
            (Retransmits, "requester_timeout requester_oos_nak responder_oos"),
            (ReceiverNotReady, "requester_rnr_nak responder_rnr_nak"),
        ],
    ),
    ("shm", &[(ReceiverNotReady, super::shm::RNR_WAITS)]),
];

/// The counters of the InfiniBand standard stop at their maximum, and have this many bits. The last four
/// have 64 on most cards, and pass this value without stopping.
const WIDTHS: [(&str, u32); 12] = [
    ("symbol_error", 16),
    ("link_error_recovery", 8),
    ("link_downed", 8),
    ("port_rcv_errors", 16),
    ("port_xmit_discards", 16),
    ("local_link_integrity_errors", 4),
    ("excessive_buffer_overrun_errors", 4),
    ("port_xmit_wait", 32),
    ("port_xmit_data", 32),
    ("port_rcv_data", 32),
    ("port_xmit_packets", 32),
    ("port_rcv_packets", 32),
];

/// Whether one of an Ethernet interface's statistics counts pause frames. Drivers name them freely.
pub fn counts_pauses(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["pause", "xoff"].iter().any(|word| name.contains(word))
        && !["duration", "transition", "storm", "time"].iter().any(|word| name.contains(word))
}

impl CounterKind {
    /// The names of each driver that has this kind.
    fn names(self) -> impl Iterator<Item = std::str::Split<'static, char>> {
        let rows = DRIVERS.iter().flat_map(|(_, rows)| *rows);
        rows.filter(move |(kind, _)| *kind == self).map(|(_, names)| names.split(' '))
    }

    fn found(self, counters: &Counters) -> impl Iterator<Item = (&String, &u64)> {
        let pauses = counters.iter().filter(move |(name, _)| self == Congestion && counts_pauses(name));
        self.names().flatten().filter_map(|name| counters.get_key_value(name)).chain(pauses)
    }

    /// `None` where the driver counts no such thing. Traffic that has two sets of counters counts once.
    pub fn total(self, counters: &Counters) -> Option<u64> {
        if !matches!(self, PacketsSent | PacketsReceived | BytesSent | BytesReceived) {
            return self.found(counters).map(|(_, value)| *value).reduce(u64::saturating_add);
        }
        let unit = |name: &str| if matches!(name, "port_xmit_data" | "port_rcv_data") { 4 } else { 1 };
        let value = |name: &str| Some(counters.get(name)?.saturating_mul(unit(name)));
        self.names().filter_map(|names| names.filter_map(value).reduce(u64::saturating_add)).max()
    }

    /// Whether these are of a driver that has no counter of this kind, so that nothing hides one.
    pub fn is_lacked_by_driver(self, counters: &Counters) -> bool {
        let is_present = |(_, names): &(_, &str)| names.split(' ').any(|name| counters.contains_key(name));
        let mut own = DRIVERS[1..].iter().map(|(_, rows)| *rows).filter(|rows| rows.iter().any(is_present)).peekable();
        own.peek().is_some() && own.all(|rows| rows.iter().all(|(kind, _)| *kind != self))
    }

    /// Each counter above 0, with its value.
    pub fn raised(self, counters: &Counters) -> impl Iterator<Item = String> {
        self.found(counters).filter(|(_, value)| **value > 0).map(|(name, value)| format!("{name} {value}"))
    }

    /// Those that can rise no further.
    pub fn stuck(self, counters: &Counters) -> impl Iterator<Item = &'static str> {
        self.names().flatten().filter(|name| counters.contains_key(&format!("{name}{STUCK_SUFFIX}")))
    }
}

pub fn sum_of<'a>(sets: impl IntoIterator<Item = &'a Counters>) -> Counters {
    let mut total = Counters::new();
    for (name, change) in sets.into_iter().flatten() {
        let sum: &mut u64 = total.entry(name.clone()).or_default();
        *sum = sum.saturating_add(*change);
    }
    total
}

/// A counter that went backwards was reset, and is left out. So is one that was stuck at its maximum
/// throughout, and an entry with [`STUCK_SUFFIX`] says so.
pub fn counter_change(before: &Counters, after: &Counters) -> Counters {
    let change = |(name, now): (&String, &u64)| match now.checked_sub(*before.get(name)?)? {
        0 if WIDTHS.iter().any(|(narrow, bits)| narrow == name && *now == (1 << bits) - 1) => {
            Some((format!("{name}{STUCK_SUFFIX}"), 1))
        }
        change => Some((name.clone(), change)),
    };
    after.iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counters(text: &str) -> Counters {
        let entries = text.split_whitespace().filter_map(|entry| entry.split_once('='));
        entries.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
    }

    #[test]
    fn each_drivers_names_are_understood() {
        // Packets sent, bytes sent, retransmits, link errors and congestion.
        for (driver, listing, expected) in [
            (
                "mlx5",
                "port_xmit_packets=9 unicast_xmit_packets=9 port_xmit_data=25 packet_seq_err=1 symbol_error=2 np_cnp_sent=1 rx_prio3_pause=2 rx_prio3_pause_duration=70",
                [9, 100, 1, 2, 3].map(Some),
            ),
            (
                "irdma",
                "ip4OutPkts=4 ip6OutPkts=5 ip4OutOctets=100 tcpRetransSegs=1 ip4InDiscards=2 cnpHandled=1 link_xoff_rx.nic=2",
                [9, 100, 1, 2, 3].map(Some),
            ),
            (
                "bnxt_re",
                "tx_pkts=9 tx_roce_only_pkts=9 tx_bytes=100 to_retransmits=1 rx_roce_discards=2 rx_cnp_pkts=3",
                [9, 100, 1, 2, 3].map(Some),
            ),
            ("hns", "tx_pkt=9 tx_rc_pkt=9 rx_err_pkt=2 rx_cnp_pkt=3", [Some(9), None, None, Some(2), Some(3)]),
            ("irdma, as newly named", "RetransSegs=1 InProtoErrors=2", [None, None, Some(1), Some(2), None]),
            ("mana", "requester_timeout=1 responder_oos=2 requester_rnr_nak=9", [None, None, Some(3), None, None]),
            (
                "ionic",
                "tx_rdma_ucast_pkts=9 tx_rdma_ucast_bytes=100 resp_rx_outouf_seq=1 rx_rdma_ecn_pkts=3",
                [Some(9), Some(100), Some(1), None, Some(3)],
            ),
            ("cxgb4", "ip4OutSegs=9 ip6OutSegs=0 ip4RetransSegs=1", [Some(9), None, Some(1), None, None]),
            (
                "erdma",
                "tx_packets_cnt=9 tx_bytes_cnt=100 rx_disable_drop_cnt=2 tx_bps_limit_drop_cnt=3",
                [Some(9), Some(100), None, Some(2), Some(3)],
            ),
            (
                "efa",
                "tx_pkts=9 tx_bytes=100 send_bytes=90 rx_drops=7 retrans_pkts=2 impaired_remote_conn_events=1",
                [Some(9), Some(100), Some(2), Some(1), None],
            ),
        ] {
            let totals = [PacketsSent, BytesSent, Retransmits, LinkErrors, Congestion]
                .map(|kind| kind.total(&counters(listing)));
            assert_eq!(totals, expected, "{driver}");
        }
    }

    #[test]
    fn no_name_is_counted_twice() {
        let mut names: Vec<_> =
            DRIVERS.iter().flat_map(|(_, rows)| *rows).flat_map(|(_, names)| names.split(' ')).collect();
        names.sort_unstable();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }

    #[test]
    fn a_counter_at_its_maximum_does_not_pass_for_a_quiet_one() {
        let before = counters("symbol_error=65535 link_downed=254 port_rcv_errors=255");
        let change = counter_change(&before, &counters("symbol_error=65535 link_downed=255 port_rcv_errors=255"));
        assert_eq!(change, counters("symbol_error_stuck=1 link_downed=1 port_rcv_errors=0"));
        assert_eq!(Vec::from_iter(LinkErrors.stuck(&change)), ["symbol_error"]);
    }
}

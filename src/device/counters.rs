//! What the port counters of the various drivers mean.

use std::collections::BTreeMap;

pub type Counters = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug)]
pub enum CounterKind {
    PacketsSent,
    PacketsReceived,
    /// Signs that a reliable transport had to send again.
    Retransmits,
    ReceiverNotReady,
    LinkErrors,
}

impl CounterKind {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::PacketsSent => &["sent_pkts", "port_xmit_packets"],
            Self::PacketsReceived => &["rcvd_pkts", "port_rcv_packets"],
            Self::Retransmits => &[
                "completer_retry_err",
                "rcvd_seq_err",
                "out_of_seq_request",
                "duplicate_request",
                "packet_seq_err",
                "out_of_sequence",
                "implied_nak_seq_err",
                "local_ack_timeout_err",
                "roce_adp_retrans",
                "seq_err_naks_rcvd",
                "to_retransmits",
            ],
            Self::ReceiverNotReady => {
                &["rcvd_rnr_err", "send_rnr_err", "rnr_nak_retry_err", "out_of_buffer", "rnr_naks_rcvd", "rnr_waits"]
            }
            Self::LinkErrors => &[
                "symbol_error",
                "link_downed",
                "link_error_recovery",
                "local_link_integrity_errors",
                "excessive_buffer_overrun_errors",
                "port_rcv_errors",
                "port_xmit_discards",
                "rx_icrc_encapsulated",
            ],
        }
    }

    /// `None` where the driver counts no such thing. Packets that have two counters count once.
    pub fn total(self, counters: &Counters) -> Option<u64> {
        let values = self.names().iter().filter_map(|name| counters.get(*name).copied());
        if matches!(self, Self::PacketsSent | Self::PacketsReceived) {
            values.max()
        } else {
            values.reduce(u64::saturating_add)
        }
    }

    /// Each counter above 0, with its value.
    pub fn raised(self, counters: &Counters) -> impl Iterator<Item = String> {
        let values = self.names().iter().filter_map(|name| counters.get_key_value(*name));
        values.filter(|(_, value)| **value > 0).map(|(name, value)| format!("{name} {value}"))
    }
}

/// A counter that went backwards was reset, and is left out.
pub fn counter_change(before: &Counters, after: &Counters) -> Counters {
    after.iter().filter_map(|(name, now)| Some((name.clone(), now.checked_sub(*before.get(name)?)?))).collect()
}

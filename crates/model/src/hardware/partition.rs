//! Which entry of an InfiniBand port's table of partition keys a run takes by default.

use serde::{Deserialize, Serialize};

use super::Port;

/// Two limited members of a partition cannot reach each other.
pub const FULL_MEMBER: u16 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionKeys {
    /// The key at index 0.
    pub first: u16,
    pub first_full_index: Option<u16>,
}

impl Port {
    /// Index 0, unless the two ports cannot reach each other there. Then each takes its first full membership.
    pub fn usual_pkey_index(&self, peer: &Self) -> u16 {
        let Some((ours, theirs)) = self.attachment.partition_keys.zip(peer.attachment.partition_keys) else { return 0 };
        let is_one_partition = (ours.first ^ theirs.first) & !FULL_MEMBER == 0;
        let can_talk = is_one_partition && (ours.first | theirs.first) & FULL_MEMBER != 0;
        if can_talk || theirs.first_full_index.is_none() { 0 } else { ours.first_full_index.unwrap_or(0) }
    }
}

#[test]
fn only_ports_that_cannot_talk_at_index_0_leave_it() {
    let port = |first, first_full_index| {
        let mut port = super::shm::port();
        port.attachment.partition_keys = Some(PartitionKeys { first, first_full_index });
        port
    };
    let indices = |a: Port, b: Port| [a.usual_pkey_index(&b), b.usual_pkey_index(&a)];
    assert_eq!(indices(port(0x7fff, Some(1)), port(0x7fff, Some(3))), [1, 3]);
    assert_eq!(indices(port(0x7fff, Some(1)), port(0x8001, Some(0))), [1, 0]);
    assert_eq!(indices(port(0x7fff, Some(1)), port(0xffff, Some(0))), [0, 0]);
    assert_eq!(indices(port(0x7fff, Some(1)), port(0x7fff, None)), [0, 0]);
}

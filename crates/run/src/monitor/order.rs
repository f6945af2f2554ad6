//! Which of its peers a monitor prefers. Every host takes the same distances along the same list, so with no
//! coordinator each is probed by equally many: a few neighbours, and the rest from all over the fabric.

use std::net::{IpAddr, SocketAddr};

use device::host::{facts, network};
use link::monitor::ListedPeer;

/// So many of the scattered come for each neighbour.
const FAR_FOR_EACH_NEAR: usize = 3;

/// Every place in a list of `count`, with `own` last.
pub fn preference(count: usize, own: usize) -> Vec<usize> {
    const GOLDEN_SHARE: f64 = 0.618_033_988_749_895;
    let mut is_taken = vec![false; count];
    let mut distances = Vec::new();
    for step in 0..count {
        let near = if step % 2 == 0 { 1 + step / 2 } else { count - 1 - step / 2 };
        let far = (1..=FAR_FOR_EACH_NEAR)
            .map(|nth| (((step * FAR_FOR_EACH_NEAR + nth) as f64 * GOLDEN_SHARE).fract() * count as f64) as usize);
        for distance in [near].into_iter().chain(far).map(|distance| distance % count) {
            if distance != 0 && !std::mem::replace(&mut is_taken[distance], true) {
                distances.push(distance);
            }
        }
    }
    distances.into_iter().chain((count > 0).then_some(0)).map(|distance| (own + distance) % count).collect()
}

/// A guess, since only a greeting can tell. A host that is not listed takes a place by its name.
pub fn own_place(listed: &[ListedPeer], bound: SocketAddr) -> usize {
    let hostname = facts::hostname().to_lowercase();
    let addresses = Vec::from_iter(network::addresses().into_iter().map(|(_, own)| own.addr()));
    let is_own = |peer: &ListedPeer| {
        let is_this_host = match peer.address.host.parse::<IpAddr>() {
            Ok(ip) if bound.ip().is_unspecified() => addresses.contains(&ip),
            Ok(ip) => ip == bound.ip(),
            Err(_) => peer.address.host.split('.').next() == hostname.split('.').next(),
        };
        is_this_host && peer.address.port == Some(bound.port())
    };
    let by_name = || {
        hostname.bytes().fold(usize::from(bound.port()), |sum, byte| sum.wrapping_mul(1_000_003) ^ usize::from(byte))
    };
    listed.iter().position(is_own).unwrap_or_else(|| by_name() % listed.len().max(1))
}

#[test]
fn each_host_is_probed_by_equally_many_from_near_and_far() {
    for count in [0, 1, 2, 3, 16, 17, 100, 4096] {
        let mut probers = vec![0; count];
        let of_first = preference(count, 0);
        let mut sorted = of_first.clone();
        sorted.sort_unstable();
        assert_eq!(sorted, Vec::from_iter(0..count));
        for own in 0..count.min(100) {
            let order = preference(count, own);
            assert_eq!(order.last(), Some(&own));
            order.iter().take(16).for_each(|peer| probers[*peer] += 1);
        }
        assert!(count > 100 || probers.iter().all(|probers| *probers == count.min(16)), "{count}");
    }
    let eighths = std::collections::BTreeSet::from_iter(preference(4096, 0)[..16].iter().map(|peer| peer / 512));
    assert_eq!((eighths.len(), preference(4096, 0)[0]), (8, 1));
}

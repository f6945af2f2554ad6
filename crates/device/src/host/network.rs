//! The host's network interfaces: their addresses, and their drivers' statistics.

use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

/// Each address with its interface. An alias such as `eth0:1` counts as its interface.
pub fn addresses() -> Vec<(String, IpNet)> {
    let mut list = std::ptr::null_mut();
    // SAFETY: the list is read only between a successful `getifaddrs` and `freeifaddrs`, and each
    // address is read as the type that its family names.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Vec::new();
        }
        let ip_at = |address: *mut libc::sockaddr| match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                Some(IpAddr::from(address.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr.to_ne_bytes()))
            }
            libc::AF_INET6 => {
                Some(IpAddr::from(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr))
            }
            _ => None,
        };
        let describe = |entry: &libc::ifaddrs| {
            let network = IpNet::with_netmask(ip_at(entry.ifa_addr)?, ip_at(entry.ifa_netmask)?).ok()?;
            Some((CStr::from_ptr(entry.ifa_name).to_string_lossy().split(':').next()?.to_owned(), network))
        };
        let found =
            std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()).filter_map(describe).collect();
        libc::freeifaddrs(list);
        found
    }
}

/// From `linux/ethtool.h`.
mod ethtool {
    pub const GET_STRINGS: u32 = 0x1b;
    pub const GET_STATS: u32 = 0x1d;
    pub const GET_SET_INFO: u32 = 0x37;
    pub const STATS_SET: u32 = 1;
    pub const NAME_BYTES: usize = 32;
    /// The kernel writes as many entries as the driver has by then, whatever was asked for.
    pub const SPARE_ENTRIES: usize = 4096;
}

/// What `ethtool -S` prints. Empty where the driver has none.
pub fn statistics(interface: &str) -> Vec<(String, u64)> {
    use ethtool::*;
    let ask = |header: &[u32], more_bytes: usize| {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
        let mut data: Vec<u8> = header.iter().flat_map(|word| word.to_ne_bytes()).collect();
        data.resize(data.len() + more_bytes, 0);
        // SAFETY: all zeroes is a valid request, and the name keeps its last NUL. `data` has room for the answer.
        let code = unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..libc::IFNAMSIZ - 1]
                .iter_mut()
                .zip(interface.bytes())
                .for_each(|(to, from)| *to = from as _);
            request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
            libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
        };
        (code == 0).then(|| data.split_off(size_of_val(header)))
    };
    let read = || {
        let wanted_sets = (1u64 << STATS_SET).to_ne_bytes();
        let [low, high] = [0, 4].map(|at| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| wanted_sets[at + byte])));
        let count = u32::from_ne_bytes(*ask(&[GET_SET_INFO, 0, low, high], 4)?.first_chunk()?);
        let room = count as usize + SPARE_ENTRIES;
        let names = ask(&[GET_STRINGS, STATS_SET, count], room * NAME_BYTES)?;
        let values = ask(&[GET_STATS, count], room * size_of::<u64>())?;
        let name = |bytes: &[u8; NAME_BYTES]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
        let entries =
            names.as_chunks().0.iter().map(name).zip(values.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        Some(entries.take(count as usize).collect())
    };
    read().unwrap_or_default()
}

#[test]
fn loopback_holds_its_address() {
    assert!(addresses().contains(&("lo".into(), "127.0.0.1/8".parse().unwrap())));
    assert_eq!(statistics("no-such-thing"), []);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_drivers_statistics_are_read() {
    testing::rerun_under("rxe-lab", || {
        let made = std::process::Command::new("ip")
            .args("link add near index 76 type veth peer name far index 77".split(' '))
            .status();
        assert!(made.unwrap().success());
        let found = statistics("near");
        assert!(found.contains(&("peer_ifindex".into(), 77)) && found.len() > 1, "{found:?}");
    });
}

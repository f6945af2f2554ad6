//! Which network interface holds an address.

use std::ffi::CStr;
use std::net::IpAddr;

pub fn interface_with(address: IpAddr) -> Option<String> {
    let mut list = std::ptr::null_mut();
    // SAFETY: the list is read only between a successful `getifaddrs` and `freeifaddrs`, and each
    // address is read as the type that its family names.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        let ip_of = |entry: &libc::ifaddrs| match i32::from(entry.ifa_addr.as_ref()?.sa_family) {
            libc::AF_INET => Some(IpAddr::from(
                entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr.s_addr.to_ne_bytes(),
            )),
            libc::AF_INET6 => {
                Some(IpAddr::from(entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr))
            }
            _ => None,
        };
        let name = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
            .find(|entry| ip_of(entry) == Some(address))
            .map(|entry| CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned());
        libc::freeifaddrs(list);
        name
    }
}

#[test]
fn loopback_holds_its_address() {
    assert_eq!(interface_with([127, 0, 0, 1].into()).as_deref(), Some("lo"));
    assert_eq!(interface_with([192, 0, 2, 99].into()), None);
}

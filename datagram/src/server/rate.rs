//! The limit on the key agreements that strangers can cause.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use crate::time::{Time, after};

/// One host can use this fraction of the limit. It is not smaller because a carrier's gateways share addresses.
const HOST_SHARE_DIVISOR: u32 = 5;

/// Counts handshakes in windows of a second.
pub struct HandshakeRate {
    limit: u32,
    window_end: Time,
    total: u32,
    by_host: HashMap<IpAddr, u32>,
}

impl HandshakeRate {
    pub fn new(limit: u32) -> Self {
        Self { limit, window_end: Time::MIN, total: 0, by_host: HashMap::new() }
    }

    /// Counts a handshake from this address, or returns false if it would pass a limit.
    pub fn try_count(&mut self, now: Time, address: IpAddr) -> bool {
        if now >= self.window_end {
            self.window_end = after(now, Duration::from_secs(1));
            self.total = 0;
            self.by_host.clear();
        }
        if self.total >= self.limit {
            return false;
        }
        let count = self.by_host.entry(host(address)).or_default();
        if *count >= self.limit.div_ceil(HOST_SHARE_DIVISOR) {
            return false;
        }
        *count += 1;
        self.total += 1;
        true
    }
}

/// An IPv6 host can choose the low half of its address freely.
fn host(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

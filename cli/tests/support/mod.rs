//! Real processes on loopback, in folders of their own.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod datagram_proxy;
mod datagrams;
mod process;
pub mod readings;
mod site;
pub mod wells;

pub use datagram_proxy::DatagramProxy;
pub use process::Process;
pub use site::{Site, WEIR};

//! A client and a server together, in virtual time.

mod bytes;
mod delivery;
mod fuzzed;
mod histories;
mod hostile;
mod keys;
mod limits;
mod network;
mod peer;
mod rates;
mod sessions;

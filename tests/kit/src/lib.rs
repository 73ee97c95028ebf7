//! What the tests of several crates share: waiting, loopback clients and servers, and sample frames.
//!
//! It never depends on the gateway, and so on wasmtime. It depends on central only with the feature `central`.

#[cfg(feature = "central")]
pub mod central;
pub mod frames;
pub mod http;
mod modules;
pub mod mqtt;
mod ports;
pub mod postgres;
pub mod proxy;
mod waiting;

pub use modules::{compiled_modules, module};
pub use ports::{await_port, free_port};
pub use waiting::{PATIENCE, block_on, eventually, until};

/// Returns the count, sum, minimum and maximum of the values, or only the count if there are none.
pub fn totals_of(values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let values: Vec<_> = values.into_iter().collect();
    let sum = (!values.is_empty()).then(|| values.iter().sum());
    [Some(values.len() as i64), sum, values.iter().min().copied(), values.iter().max().copied()]
        .into_iter()
        .flatten()
        .collect()
}

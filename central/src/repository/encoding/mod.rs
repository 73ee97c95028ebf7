//! The store's binary formats for readings. Nothing here does I/O.
//!
//! Ingest stores each group by itself, in the format of [`group`]. Compaction turns many groups into the
//! column-wise format of [`chunk`]. Stores of version 1 hold the format of [`blob`].
//!
//! A fuzz target includes this folder by its path, so it must import nothing else from this crate.

pub mod blob;
mod block;
pub mod chunk;
pub mod group;
mod leb128;
#[cfg(test)]
mod samples;

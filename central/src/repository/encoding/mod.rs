//! The store's binary formats for readings. Nothing here does I/O.
//!
//! A fuzz target includes this folder by its path, so it must import nothing else from this crate.

pub mod blob;
pub mod chunk;
pub mod group;

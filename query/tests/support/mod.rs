//! Shared by the tests and the examples. Raw rows go through the real relay into a store in memory, and the
//! engine's answers over that store are compared with SQLite's over the raw rows.

#![allow(dead_code, reason = "each test and example uses a part of it")]

pub mod check;
pub mod growth;
pub mod memory;
pub mod oracle;
pub mod questions;
pub mod stream;
pub mod streams;

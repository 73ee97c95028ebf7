//! Shared by the tests and the examples: raw rows go through the real relay into a store in memory,
//! and generated queries over that store are held against SQLite over the rows.

#![allow(dead_code, reason = "each test and example uses a part of it")]

pub mod check;
pub mod growth;
pub mod memory;
pub mod oracle;
pub mod questions;
pub mod stream;
pub mod streams;

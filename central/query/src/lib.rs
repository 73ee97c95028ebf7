//! SQL over totals and items. Every number comes with an interval that holds the true answer.
//!
//! The engine reads through a [`source::Source`], and has no I/O or clock of its own.

pub mod source;

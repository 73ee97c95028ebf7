//! The built dashboard and playground.

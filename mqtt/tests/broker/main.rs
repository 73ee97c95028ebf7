//! The embedded broker, as clients see it that write their packets by hand.

mod bridges;
mod conformance;
mod isolation;
mod support;
mod wills;

//! The embedded broker, as clients see it that write their packets by hand, and links to it and to others.

mod alias_conformance;
mod aliases;
mod bridges;
mod conformance;
mod in_process;
mod isolation;
mod links;
mod other_brokers;
mod programs;
mod support;
mod wills;

//! Tests of the relay through its public interface: messages go in, and the frames that come out are decoded.

mod alarms;
mod carrying;
mod generate;
mod golden;
mod harness;
mod ledger;
mod merging;
mod oracle;
mod properties;
mod retained;

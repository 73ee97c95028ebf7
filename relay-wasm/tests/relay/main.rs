//! Tests of the relay through its public interface: messages go in, and the frames that come out are decoded.

mod alarms;
mod carrying;
mod causes;
mod driver;
mod generate;
mod golden;
mod harness;
mod inheriting;
mod last_times;
mod ledger;
mod merging;
mod oracle;
mod properties;
mod retained;
mod rounding;
mod times;
mod units;
mod verbatim;

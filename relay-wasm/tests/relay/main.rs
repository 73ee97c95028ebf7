//! The relay from outside: messages in, decoded frames out.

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

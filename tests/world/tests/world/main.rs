//! The gateway and central together in virtual time, over a link whose faults each test chooses.

mod alarms;
mod budgets;
mod chains;
mod commands;
mod completeness;
mod continuous;
mod decoders;
mod histories;
mod inheritance;
mod keep_alive;
mod lazy_acks;
mod mishaps;
mod modules;
mod pool;
mod retention;
mod send_every;
mod shedding;
mod silence;
mod sinks;
mod steering;
mod storage;
mod transports;
mod uplink;
mod verbatim;
mod window_sizes;

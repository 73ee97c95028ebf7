//! The gateway and central together in virtual time, over a link whose faults each test chooses.

mod alarms;
mod budgets;
mod completeness;
mod continuous;
mod histories;
mod mishaps;
mod modules;
mod pool;
mod retention;
mod shedding;
mod steering;
mod storage;
mod uplink;
mod verbatim;
mod window_sizes;

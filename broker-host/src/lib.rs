//! The gateway: it takes devices' raw MQTT messages, merges them into compact *frames*, and delivers
//! those to central over a link that may be slow, costly or down, losing nothing uncounted.
//!
//! 1. The [`intake`] appends each message to its stream's [`journal`], with a mark wherever a *cut* is
//!    due. The part of a journal between two cuts is a *slice*.
//! 2. Each [`stream`]'s worker feeds the journal to a relay module, which is WebAssembly that runs in
//!    the [`host`] and is chosen in [`modules`]. At a cut the module makes the slice's frame.
//! 3. The worker commits the frame to the [`spool`], together with the module's state and the
//!    position in the journal.
//! 4. The [`uplink`] sends frames until central acknowledges them, and takes central's orders.
//!
//! The [`budget`] decides how many bytes a frame may cost, and [`shedding`] which streams wait when
//! the machine is short of time or memory.
//!
//! Those parts are state machines that are told the time, and open no socket. Each owns its state:
//! others call its methods or send it commands, and read a status that it publishes. Each says when
//! it next has work, and wakes the parts that its own work concerns. [`Gateway`] ties them together.
//! [`service`] drives it in real time, and [`simulation`] by the times in a file.

pub mod budget;
mod clock;
pub mod commands;
pub mod config;
pub mod disk;
mod drill_down;
pub mod enroll;
mod gateway;
pub mod host;
pub mod intake;
pub mod journal;
mod link_status;
mod listening;
mod machine;
mod metering;
pub mod modules;
mod options;
mod policies;
mod policy_text;
mod replay;
pub mod service;
mod settings;
pub mod shedding;
pub mod simulation;
pub mod spool;
pub mod stream;
mod topic_survey;
pub mod uplink;
mod wakeup;

pub use clock::Clock;
pub use gateway::{Gateway, Parts};
pub use machine::Machine;
pub use options::{Action, Options};
pub use settings::{ConfiguredTimers, LinkTimers, Settings};
use weir_service::lock;

//! The gateway: raw messages in, frames out, and nothing lost between.
//!
//! The [`intake`] appends each message to its stream's [`journal`], with a mark wherever a cut is
//! due. A [`stream`]'s worker feeds the journal to a relay module in the wasmtime [`host`], and
//! commits each frame to the [`spool`] with the module's state and the journal position. The
//! [`uplink`] sends frames until central acknowledges them. The [`budget`] decides how fine a frame may
//! be, and [`shedding`] which stream waits when the machine is short of time or memory.
//!
//! None of those has a thread, a socket or a clock. [`Gateway`] ties them together; [`service`]
//! drives it in real time, and [`simulation`] by the times in a file.

pub mod budget;
pub mod config;
pub mod disk;
mod gateway;
mod health;
pub mod host;
pub mod intake;
pub mod journal;
mod listening;
pub mod modules;
mod options;
mod policies;
mod resources;
pub mod service;
pub mod shedding;
pub mod simulation;
pub mod spool;
pub mod stream;
pub mod uplink;

pub use gateway::{Gateway, Parts, Settings};
pub use options::Options;
pub use resources::Upkeep;
use weir_service::lock;

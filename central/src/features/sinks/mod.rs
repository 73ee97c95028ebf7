//! Sinks, which pass stored readings on to other systems: what to send next, and the record of what was sent.
//!
//! A sink has no queue. For each *source*, which is one stream at one gateway, it has a cursor in the store.
//! [`next_batch`] reads the messages that follow the cursor, the caller delivers them to the sink's *target*, and
//! [`record_delivery`] moves the cursor. A batch whose delivery is not recorded is read again.
//!
//! | Module | Job |
//! |---|---|
//! | `order` | Chooses the slices to send next, and holds back those that have overtaken a backlog |
//! | `groups`, `readings`, `totals` | Turn slices into records |
//! | `current` | Keeps each series' newest value, and chooses records by it |
//! | `unsent` | Finds stored values that are newer than a backfill, and that were never sent |
//! | `topics`, `formats` | Turn records into messages |
//! | `batch`, `retained` | Put those steps together |
//! | `registry`, `status` | Keep the store in step with the config, and report |

mod batch;
mod current;
mod formats;
mod groups;
mod order;
mod readings;
mod record;
mod registry;
mod retained;
mod status;
mod topics;
mod totals;
mod unsent;

pub use batch::{Batch, Refusal, Step, next_batch, record_delivery, sources_behind};
pub use formats::Message;
pub use registry::{adopt, record_error, register};
pub use retained::RetainedValues;
pub(crate) use status::{statuses, warnings};

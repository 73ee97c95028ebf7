//! Tests of the query engine through its public interface, over stores in memory that the real relay fills.

mod aggregates;
mod changes;
mod counters;
mod deprecated;
mod differential;
mod docs;
mod far_times;
mod filters;
mod fixture;
mod formats;
mod jitter;
mod joins;
mod language;
mod live;
mod needs;
mod pairs;
mod refusals;
mod scalars;
mod second_stage;
mod shortcuts;
mod sizing;
#[path = "../support/mod.rs"]
mod support;
mod timing;
mod verbatim;
mod widths;

mod aggregates;
mod counters;
mod differential;
mod docs;
mod far_times;
mod fixture;
mod formats;
mod joins;
mod language;
mod live;
mod needs;
mod refusals;
mod sizing;
#[path = "../support/mod.rs"]
mod support;

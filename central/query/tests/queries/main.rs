mod aggregates;
mod differential;
mod docs;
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

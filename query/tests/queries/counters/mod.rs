//! Tests of `increase`, `falls` and `resets`. Their results must not depend on where periods and slices are
//! cut, or on which gateway sent the readings.

mod drill_downs;
mod falls;
mod generated;
mod meters;
mod roll_ups;
mod windows;

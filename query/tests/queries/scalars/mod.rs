//! Tests of scalar functions, operators and casts.

mod enclosure;
mod grouping;
mod known_answers;

//! Tests the ways of answering a query without reading every item: subtotals, and searches from either end.

mod answers;
mod costs;

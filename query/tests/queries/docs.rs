//! Runs every SQL example in the pages on queries, so that the pages stay true.

use crate::fixture::{answer, plant};

const PAGE: &str = include_str!("../../../docs/queries.md");
const FUNCTIONS: &str = include_str!("../../../docs/functions.md");
const COMBINING_ROWS: &str = include_str!("../../../docs/combining-rows.md");

pub fn examples() -> impl Iterator<Item = &'static str> {
    let blocks = [PAGE, FUNCTIONS, COMBINING_ROWS]
        .into_iter()
        .flat_map(|page| page.split("```sql\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(|block| block.split(';')).map(str::trim).filter(|sql| !sql.is_empty())
}

#[test]
fn every_example_gives_rows() {
    let store = plant();
    assert!(examples().count() > 10);
    for sql in examples() {
        assert!(!answer(&store, sql).rows.is_empty(), "{sql}");
    }
}

#[test]
fn the_first_example_prints_what_the_page_shows() {
    let table = answer(&plant(), examples().next().unwrap()).to_table();
    assert!(PAGE.contains(&format!("```text\n{table}```")), "{table}");
}

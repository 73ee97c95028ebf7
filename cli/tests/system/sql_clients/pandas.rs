//! pandas, through psycopg alone and through SQLAlchemy.

use std::fs;

use super::{Server, TOKEN, TOLERANCE, an_hour_of_readings, source};

#[test]
fn pandas_gets_every_reading_and_a_mean_within_the_tolerance() {
    let server = Server::with_readings(&an_hour_of_readings());
    let script = source("cli/tests/system/sql_clients/read_with_pandas.py");
    let printed = server.site.attempt("python3", &[&script, &server.url(), &TOLERANCE.to_string()]);
    println!("{}", printed.unwrap_or_else(|error| panic!("{error}")));
}

#[test]
fn the_examples_on_the_page_about_pandas_run() {
    let server = Server::with_readings(&an_hour_of_readings());
    let page = fs::read_to_string(source("docs/pandas.md")).unwrap();
    let blocks = page.split("```python\n").skip(1).map(|block| block.split("```").next().unwrap());
    let program =
        blocks.collect::<String>().replace("TOKEN", TOKEN).replace("5433", &server.port.to_string());
    let printed = server.site.attempt("python3", &["-W", "error::UserWarning", "-c", &program]);
    let printed = printed.unwrap_or_else(|error| panic!("{error}"));
    assert!(printed.contains("2024-05-01 00:45:00+00:00") && printed.ends_with("\n7200\n"), "{printed}");
}

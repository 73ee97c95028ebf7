//! Compares Weir's SQL with PostgreSQL's. The same raw readings go into PostgreSQL as they are, and through the real
//! relay into central's store at several levels of detail. Both are then asked the statements in `cases/`, and
//! generated ones.
//!
//! `WEIR_SEED` chooses other readings and other generated statements. `WEIR_CASES` names a file to use in place of the
//! fixed cases, and `WEIR_STATEMENTS` names the file of the ignored test.

#[path = "../../../query/tests/support/mod.rs"]
mod support;

mod case;
mod comparison;
mod generator;
mod matching;
mod oracle;
mod readings;
mod rows;
mod weir;

use std::path::{Path, PathBuf};

use case::Case;
use comparison::{Comparison, Outcome};
use fastrand::Rng;
use readings::{Pace, Utility};
use weir::{Client, Detail, Weir};

const CASE_FILES: [&str; 5] = ["rows.sql", "windows.sql", "aggregates.sql", "scalars.sql", "rewrites.sql"];
const GENERATED_STATEMENTS: usize = if cfg!(debug_assertions) { 75 } else { 200 };

fn seed() -> u64 {
    std::env::var("WEIR_SEED").map_or(0, |seed| seed.parse().expect("WEIR_SEED is a whole number"))
}

fn random_for(pace: Pace) -> Rng {
    Rng::with_seed(seed().wrapping_mul(Pace::ALL.len() as u64).wrapping_add(pace as u64))
}

fn case_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/postgres_oracle/cases").join(name)
}

#[test]
fn the_fixed_statements_agree_with_postgresql() {
    let given = std::env::var_os("WEIR_CASES");
    let files = match &given {
        Some(file) => vec![file.into()],
        None => CASE_FILES.map(case_file).to_vec(),
    };
    let cases: Vec<_> = files.iter().flat_map(|file| Case::read_all(file)).collect();
    let mut outcome = Outcome::default();
    for pace in Pace::ALL {
        let mut comparison = Comparison::new(&Utility::around_new_year(pace, &mut random_for(pace)));
        cases.iter().for_each(|case| outcome.add(comparison.run(case)));
    }
    outcome.assert_sound();
    // These judge the whole set of cases, and say nothing about a few.
    if given.is_none() {
        assert!(
            outcome.empty_answers * 50 < outcome.statements,
            "nearly all fixed statements have true rows"
        );
        outcome.assert_widths_shrink();
    }
}

#[test]
fn generated_statements_agree_with_postgresql() {
    let mut outcome = Outcome::default();
    for pace in Pace::ALL {
        let mut random = random_for(pace);
        let mut comparison = Comparison::new(&Utility::around_new_year(pace, &mut random));
        for _ in 0..GENERATED_STATEMENTS {
            let (statement, parts) = generator::statement(&mut random);
            let whole = comparison.run(&Case::new(&statement));
            // The innermost part that fails is the easiest to understand.
            let parts = parts.iter().filter(|_| whole.has_faults());
            let part = parts.map(|part| comparison.run(&Case::new(part))).find(Outcome::has_faults);
            outcome.add(part.unwrap_or(whole));
        }
    }
    outcome.assert_sound();
    assert!(outcome.empty_answers * 4 < outcome.statements, "most generated statements have true rows");
    outcome.assert_widths_shrink();
}

#[test]
fn a_water_utilitys_questions_are_answered_rightly() {
    let mut comparison = Comparison::new(&Utility::in_december(&mut Rng::with_seed(seed())));
    let mut outcome = Outcome::default();
    Case::read_all(&case_file("utility.sql")).iter().for_each(|case| outcome.add(comparison.run(case)));
    outcome.assert_sound();
    assert_eq!(outcome.empty_answers, 0, "every question has a true row");
    outcome.assert_widths_shrink();
}

#[test]
#[ignore = "needs a file of statements about the water utility, named by WEIR_STATEMENTS"]
fn each_statement_of_a_given_file_is_answered() {
    let file = std::env::var_os("WEIR_STATEMENTS").expect("WEIR_STATEMENTS names a file of statements");
    let weir = Weir::new(&Utility::in_december(&mut Rng::with_seed(seed())), Detail::Bounded);
    let cases = Case::read_all(file.as_ref());
    let mut faults = Vec::new();
    for case in &cases {
        for client in [Client::CommandLine, Client::Postgres] {
            match weir.answer(&case.weir, client) {
                Ok(rows) if rows.is_empty() => faults.push(format!("{}\n  {client:?}: no rows", case.weir)),
                Ok(_) => {}
                Err(error) => faults.push(format!("{}\n  {client:?}: {error}", case.weir)),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{} statements were answered", cases.len());
}

#[test]
fn the_comparison_finds_each_kind_of_wrong_answer() {
    let pace = Pace::Regular;
    let mut comparison = Comparison::new(&Utility::around_new_year(pace, &mut random_for(pace)));
    for (text, fault) in [
        ("SELECT time, flow << @@ + 2.01>> FROM readings(pump)", "Bounded: no row holds"),
        ("SELECT avg(flow) << @@ + 0.000001>> FROM pump", "Bounded: no row holds"),
        ("SELECT time << @@ + INTERVAL '1 millisecond'>> FROM readings(pump)", "Bounded: no row holds"),
        ("SELECT <<state @@ upper(state)>> FROM readings(pump)", "Bounded: no row holds"),
        ("SELECT <<DISTINCT @@ >> site FROM pump", "Bounded: no row holds"),
        ("SELECT << @@ DISTINCT>> site FROM readings(pump)", "Bounded: the certain row"),
        ("SELECT <<coalesce(flow, 0) @@ flow>> FROM readings(pump)", "Bounded: no row holds"),
        (
            "SELECT DISTINCT site FROM pump ORDER BY site << @@ DESC>>",
            "Lossless: the rows are in another order",
        ),
        ("SELECT DISTINCT site FROM pump ORDER BY site LIMIT <<1 @@ 2>>", "Bounded: LIMIT leaves"),
        ("SELECT <<nothing @@ site>> FROM readings(pump)", "Bounded: there is no column"),
        ("-- width: 0.001\nSELECT flow FROM readings(pump)", "Bounded: too wide"),
    ] {
        let faults = comparison.run(&Case::new(text)).faults.concat();
        assert!(faults.contains(fault), "{text}\n{faults}");
    }
}

//! Tests how answers are written as JSON, CSV and tables for a terminal.

use weir_query::Answer;

use crate::fixture::{answer, gauge, stream};

const JSON: &str = concat!(
    r#"{"columns":["=name","n"],"rows":[["=1+1",{"value":18446744073709551615,"low":18446744073709551615,"high":18446744073709551615}],"#,
    r#"["水\u001b[2J",{"value":-0.5,"low":-1,"high":null}],[{"one_of":["a","b"]},null]],"complete":false,"possible":[1],"#,
    r#""missing":[{"gateway":"g","stream":"s","state":"outstanding","kind":"offline","from":"2024-05-01T00:00:00Z","to":null,"cause":"offline"}]}"#
);

#[test]
fn json_has_the_documented_shape_and_keeps_every_digit() {
    let store = stream("s", vec![gauge("v", "1")], &["0 d 1", "1 d 2"]).store("");
    assert_eq!(
        serde_json::to_string(&answer(&store, "SELECT device, avg(v) FROM s GROUP BY 1")).unwrap(),
        r#"{"columns":["device","avg(v)"],"rows":[["d",{"value":1.5,"low":1.5,"high":1.5}]],"complete":true}"#
    );
    assert_eq!(serde_json::to_string(&Answer::from_json(JSON).unwrap()).unwrap(), JSON);
    let odd = answer(&store, "SELECT 1e300 + 1e-300, true, time + INTERVAL '1s' * v FROM s");
    assert_eq!(Answer::from_json(&serde_json::to_string_pretty(&odd).unwrap()).unwrap(), odd);
    Answer::from_json(&JSON.replace(r#""kind":"offline""#, r#""kind":"of a later release""#)).unwrap();
    assert!(Answer::from_json(&JSON.replace("-0.5", "1e999999999")).is_err());
}

#[test]
fn csv_has_both_ends_and_no_formulas() {
    let long = "18446744073709551615";
    assert_eq!(
        Answer::from_json(JSON).unwrap().to_csv(),
        format!(
            "'=name,n,n_low,n_high,certain\n'=1+1,{long},{long},{long},true\n水\u{1b}[2J,-0.5,-1,,false\none of a | b,,,,true\n"
        )
    );
}

#[test]
fn csv_has_no_formula_where_a_spreadsheet_splits_at_semicolons_or_tabs() {
    let json = r#"{"columns":["a"],"rows":[["x;=1;\" @b"],["x\t+1\n-2"],["a-b; c=d"]],"complete":true}"#;
    let csv = Answer::from_json(json).unwrap().to_csv();
    assert_eq!(csv, "a\n\"x;'=1;'\"\" @b\"\n\"x\t'+1\n'-2\"\na-b; c=d\n");
}

#[test]
fn a_table_is_aligned_and_safe_for_a_terminal() {
    let table = Answer::from_json(JSON).unwrap().to_table();
    assert_eq!(
        table.lines().collect::<Vec<_>>(),
        [
            r"=name                            n",
            r"------------  --------------------",
            r"=1+1          18446744073709551615",
            r"水\u{1b}[2J         -0.5 [-1, inf]  (possible)",
            r"one of a | b                  NULL",
            r"Outstanding: s of gateway g from 2024-05-01T00:00:00Z: offline",
        ]
    );
}

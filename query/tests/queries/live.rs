//! Tests what central relies on while readings arrive: whether an answer is complete, which blocks a
//! drill-down should fetch, and the windows of continuous queries.

use weir_cdm::decimal::Decimal;
use weir_cdm::time::SECOND;
use weir_query::source::{Missing, MissingKind, MissingState};
use weir_query::{Options, run, tables_of};

use crate::fixture::{NOW, answer, gauge, lines, plant, stream};
use crate::support::streams::START;

#[test]
fn only_what_matters_to_a_query_makes_it_incomplete() {
    let mut store = plant();
    let missing = |gateway: &str, state| Missing {
        gateway: gateway.into(),
        stream: "pump".into(),
        state,
        kind: MissingKind::Offline,
        from: Some("2024-05-01T01:00:00Z".into()),
        to: None,
        cause: "offline".into(),
    };
    store.missing = vec![missing("south", MissingState::Outstanding), missing("north", MissingState::Lost)];
    let told = |rest: &str| {
        let answer = answer(&store, &format!("SELECT count(*) FROM {rest}"));
        (answer.complete, answer.missing.len())
    };
    assert_eq!(told("pump"), (false, 2));
    assert_eq!(told("pump WHERE gateway = 'north' OR flow > 1"), (false, 2));
    assert_eq!(told("pump WHERE gateway LIKE 'n%' AND device = 'p1'"), (true, 1));
    assert_eq!(told("pump WHERE time < '2024-05-01T00:30Z'"), (true, 0));
    assert_eq!(told("tank"), (true, 0));
    assert_eq!(told("tank JOIN pump ON tank.time = pump.time"), (false, 2));
}

#[test]
fn a_drill_down_wants_only_the_edges() {
    let rows: Vec<_> = (0..300).map(|second| format!("{second} d {} {}", second % 3, second % 2)).collect();
    let rows: Vec<_> = rows.iter().map(String::as_str).collect();
    let stream = stream("s", vec![gauge("v", "5"), gauge("w", "5")], &rows);
    let store = stream.store("").without_jitter();
    let raw = stream.store("detail = \"raw\"");
    for (list, truth) in [("count(v), sum(v)", "240 240"), ("count(*)", "240")] {
        let sql = format!(
            "SELECT {list} FROM s WHERE time >= '2024-05-01T00:00:30Z' AND time < '2024-05-01T00:04:30Z'"
        );
        let within = |store, width: i64| {
            run(&sql, store, &Options { within: Some(width.into()), ..Options::new(NOW) }).unwrap()
        };
        let wide = within(&store, 0);
        let edges = [0, 4].map(|period| store.devices[0].groups[period].group.slice);
        assert_eq!(wide.too_wide.iter().map(|wanted| wanted.slice).collect::<Vec<_>>(), edges);
        assert!(!wide.is_within(Decimal::ONE) && within(&store, 1000).too_wide.is_empty());
        let drilled_down = store.drilled_down(&wide.too_wide, &raw);
        let exact = within(&drilled_down, 0);
        assert_eq!(
            (lines(&exact), exact.widest(), exact.too_wide),
            (vec![truth.into()], Some(Decimal::ZERO), vec![])
        );
    }
}

#[test]
fn each_pair_belongs_to_one_window() {
    let store = plant();
    let sql = "SELECT count(*) FROM pump p JOIN tank t USING (device) WHERE abs(t.time - p.time) < '1h' AND device = 'p1'";
    let count = |from: i64, to: i64| {
        let window = Some(START + from * SECOND..START + to * SECOND);
        lines(&run(sql, &store, &Options { window, ..Options::new(NOW) }).unwrap()).remove(0)
    };
    assert_eq!([count(0, 60), count(60, 120), count(120, 600), count(600, 660)], ["15", "6", "0", "3"]);
    assert_eq!(tables_of(sql).unwrap(), ["pump", "tank"]);
    assert!(tables_of("SELECT FROM").is_err());
}

//! Tests joins of streams with each other and with static tables.

use weir_query::{StaticKind, StaticTable, StaticTableError};

use crate::fixture::{plant, refusal, rows};

#[test]
fn a_window_may_be_written_in_any_linear_way() {
    let store = plant();
    for window in [
        "t.time BETWEEN p.time - INTERVAL '1s' AND p.time + INTERVAL '1s'",
        "abs(t.time - p.time) <= INTERVAL '1s'",
        "p.time - t.time <= '1s' AND t.time - INTERVAL '1s' <= p.time",
    ] {
        let plan = rows(&store, &format!("EXPLAIN SELECT count(*) FROM pump p, tank t WHERE {window}"));
        assert!(
            plan.contains(&"join window the second reading from -1 s to 1 s after the first".into()),
            "{plan:?}"
        );
        assert!(plan.iter().any(|step| step.starts_with("nested-loop join")));
    }
    assert!(refusal(&store, "SELECT count(*) FROM pump JOIN tank USING (device)").contains("needs a window"));
}

#[test]
fn a_pair_of_items_stands_for_all_its_pairs_of_readings() {
    let store = plant();
    let from = "FROM pump p JOIN tank t USING (device) WHERE abs(t.time - p.time) < '1h'";
    assert_eq!(rows(&store, &format!("SELECT device, count(*) {from} GROUP BY device")), ["p1 24", "p2 1"]);
    assert_eq!(
        rows(
            &store,
            &format!(
                "SELECT p.time, t.time, readings {from} AND flow < 15 AND level < 10 AND t.time < '2024-05-01T00:00:20Z' AND device = 'p1'"
            )
        ),
        ["00:00Z 00:02Z 6"]
    );
    assert!(
        rows(&store, &format!("EXPLAIN SELECT count(*) {from}"))
            .contains(&"hash join p.device = t.device".into())
    );
}

#[test]
fn static_tables_join_to_streams_and_stand_alone() {
    let store = plant();
    let sql =
        "SELECT town, count(*), sum(flow) FROM pump JOIN sites ON sites.device = pump.device GROUP BY town";
    assert_eq!(rows(&store, sql), ["Leeds 8 142.5", "York 1 50"]);
    let sql =
        "SELECT town, count(*) FROM sites s JOIN pump p USING (device) WHERE flow > max_flow GROUP BY 1";
    assert_eq!(rows(&store, sql), ["Leeds 4"]);
    let sql = "SELECT town, count(*) FROM pump p JOIN tank t ON abs(p.time - t.time) < '1h' \
               JOIN sites s ON s.device = t.device WHERE p.device = 'p2' GROUP BY town";
    assert_eq!(rows(&store, sql), ["Leeds 3", "York 1"]);
    assert_eq!(
        rows(&store, "SELECT town FROM sites WHERE max_flow IS NULL OR code = '7'"),
        ["Leeds", "Hull"]
    );
    assert_eq!(rows(&store, "SELECT count(*), avg(max_flow) FROM sites a WHERE code < 10"), ["3 37.5"]);
}

#[test]
fn cells_of_text_are_given_types() {
    let cells = |line: &str| line.split(',').map(String::from).collect::<Vec<_>>();
    let rows = ["1.5,007,TRUE,2024-05-01,1,", " ,12,false,2024-05-01T10:00Z,x,"].map(cells);
    let table = StaticTable::from_text("t", &cells("a,b,c,d,e,f"), &rows).unwrap();
    let kinds: Vec<_> = table.columns.iter().map(|column| column.kind).collect();
    use StaticKind::*;
    assert_eq!(kinds, [Number, Text, Boolean, Time, Text, Text]);
    assert_eq!(StaticTable::from_text("t", &cells("a,a"), &[]), Err(StaticTableError::Repeated("a".into())));
    assert!(matches!(
        StaticTable::from_text("t", &cells("a"), &rows),
        Err(StaticTableError::Ragged { row: 1, .. })
    ));
}

#[test]
fn text_may_equal_a_number_but_is_never_ordered_by_one() {
    let mut store = plant();
    let cells = |line: &str| line.split(',').map(String::from).collect::<Vec<_>>();
    let limits = ["p1,10,9,1.10", "p2,9,10,1.1", "p3,TBC,1,2"].map(cells);
    store.statics.push(StaticTable::from_text("lim", &cells("id,most,least,fw"), &limits).unwrap());
    for condition in [
        "most > 9.5",
        "9.5 <= most",
        "most < (9)",
        "most > -1",
        "most BETWEEN 1 AND 20",
        "most > least",
        "least < most",
        "flow > most",
        "device >= 1",
    ] {
        let cause = refusal(&store, &format!("SELECT id FROM pump, lim WHERE {condition}"));
        assert!(cause.contains("as text 10 comes before 9"), "{condition}: {cause}");
    }
    for (condition, expected) in [
        ("most = 10", &["p1"][..]),
        ("most <> 10", &["p2", "p3"]),
        ("most IN (9, 11)", &["p2"]),
        ("most > '9'", &["p3"]),
        ("most < least::text", &["p1"]),
        ("most < id", &["p1", "p2", "p3"]),
        ("most > NULL", &[]),
        ("fw::text = '1.10'", &["p1"]),
    ] {
        assert_eq!(rows(&store, &format!("SELECT id FROM lim WHERE {condition}")), expected, "{condition}");
    }
}

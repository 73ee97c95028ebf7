//! Tests `needs`: which measures a statement needs in detail, and when a gateway can check it as an alarm.

use weir_cdm::time::{HOUR, MINUTE};
use weir_query::{Needs, Options};

use crate::fixture::{NOW, plant};

fn needs(sql: &str) -> Vec<Needs> {
    weir_query::needs(sql, &plant(), &Options::new(NOW)).unwrap()
}

fn alarms(rest: &str) -> Option<String> {
    let rules = needs(&format!("SELECT count(*) FROM pump {rest}"))[0].alarm_rules("a").ok()?;
    let described = rules.iter().map(|rule| {
        let only: String =
            rule.only.iter().map(|(name, values)| format!(" {name}:{}", values.0.join("|"))).collect();
        format!("{} {}{only}", rule.measure, rule.limits().next().unwrap())
    });
    Some(described.collect::<Vec<_>>().join(", "))
}

#[test]
fn only_what_totals_cannot_answer_needs_items() {
    let hourly =
        &needs("SELECT time_bucket('1h', time), avg(flow) FROM pump WHERE gateway = 'north' GROUP BY 1")[0];
    assert_eq!((hourly.measures.len(), hourly.bucket), (0, Some(HOUR)));
    assert_eq!(hourly.only["gateway"], ["north"]);
    let zoned = needs("SELECT time_bucket('1d', time, 'Asia/Kathmandu'), median(flow) FROM pump GROUP BY 1");
    assert_eq!((&zoned[0].measures[..], zoned[0].bucket), (&["flow".to_owned()][..], Some(15 * MINUTE)));
    let join = needs(
        "SELECT avg(flow) FROM pump JOIN tank ON tank.time BETWEEN pump.time AND pump.time + INTERVAL '5s' \
         WHERE level BETWEEN 2 AND 7.5",
    );
    assert_eq!([&join[0].measures[..], &join[1].measures[..]], [["flow"], ["level"]]);
    assert_eq!(
        join[1].thresholds.iter().map(|(_, value)| value.to_string()).collect::<Vec<_>>(),
        ["2", "7.5"]
    );
}

#[test]
fn an_alarm_is_pushed_down_only_if_a_gateway_would_ask_the_very_same() {
    assert_eq!(alarms("WHERE flow > 130 OR 10 >= voltage").unwrap(), "flow > 130, voltage <= 10");
    assert_eq!(
        alarms("WHERE device IN ('a', 'b') AND gateway = 'x' HAVING min(flow) < -1").unwrap(),
        "flow < -1 device:a|b"
    );
    for rest in [
        "",
        "WHERE flow > 1 AND voltage > 2",
        "WHERE flow = 1",
        "WHERE flow > voltage",
        "WHERE flow > 1 / 3",
        "WHERE flow > 1 OR device = 'a'",
        "WHERE flow > 1 AND device LIKE 'a%'",
        "WHERE flow > 1 AND device <> 'a'",
        "WHERE flow > 1 AND time > now()",
        "WHERE flow > 1 HAVING count(*) > 3",
        "HAVING avg(flow) > 1",
        "HAVING min(flow) > 1",
        "JOIN sites ON sites.device = pump.device WHERE flow > 1",
    ] {
        assert_eq!(alarms(rest), None, "{rest}");
    }
}

#[test]
fn a_cast_of_a_selected_extreme_is_still_an_alarm() {
    let needs = &needs("SELECT CAST(max(flow) AS FLOAT) AS peak FROM pump HAVING peak > 130")[0];
    assert_eq!(needs.alarm_rules("a").unwrap().len(), 1);
}

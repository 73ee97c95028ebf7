//! Readings from either end of the time axis pass through the relay and every kind of query.

use weir_cdm::frame::{Catalogue, Frame};
use weir_cdm::time::{DAY, MILLISECOND, Time};
use weir_query::Options;
use weir_query::sizing::History;
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

use crate::fixture::lines;
use crate::support::memory::MemoryStore;

/// The relay keeps readings that are up to this far from 1970.
const MAX_TIME: Time = Time::MAX - 62 * DAY;
const TIMES: [Time; 6] = [-MAX_TIME, -MAX_TIME + DAY, 0, MAX_TIME - DAY, MAX_TIME - MILLISECOND, MAX_TIME];

/// Returns a store of the far readings, each followed by a cut and a restart of the relay. The relay refuses
/// the two at the very ends of the axis.
fn store(settings: &str) -> MemoryStore {
    let policy = format!(
        "name = 's'\ntopic = '{{device}}'\nmax_gap = '1h'\nheartbeat = '36500d'\nrepeat_window = '36500d'\n\
         counters.n = {{}}\ntolerance.n = 1\n{settings}\n[[alarm]]\nname = 'high'\nmeasure = 'n'\nabove = 3"
    );
    let mut store = MemoryStore::default();
    let mut state = Vec::new();
    let mut catalogue = Catalogue::default();
    for (value, arrival) in [Time::MIN].into_iter().chain(TIMES).chain([Time::MAX]).enumerate() {
        let mut relay = Relay::<BuiltIn>::open(&policy, &state, 1).unwrap();
        let payload = format!("{{\"n\":{value},\"weir_id\":\"a:{value}\"}}");
        relay.push([Message { topic: "d", payload: payload.as_bytes(), arrival, retain: false }]);
        let watermark = arrival.saturating_sub(10 * MILLISECOND);
        let request = CutRequest { watermark, periodic: true, ..CutRequest::default() };
        let cut =
            relay.cut(&request).or_else(|| relay.cut(&CutRequest { periodic: false, ..request })).unwrap();
        state = cut.state.unwrap_or(state);
        let frame = Frame::decode(&cut.frame, &mut catalogue).unwrap();
        store.add("g", &catalogue, frame);
    }
    store
}

#[test]
fn far_readings_are_kept_and_answered() {
    let others = [
        "SELECT * FROM s",
        "SELECT min(time), max(time), max(time) - min(time), median(time), first(n), last(n) FROM s",
        "SELECT time + INTERVAL '36500d', time - INTERVAL '36500d' FROM s",
        "SELECT time_bucket('1d', time + INTERVAL '36500d'), count(*) FROM s GROUP BY 1",
        "SELECT time_weighted_avg(n), time_weighted_avg(n, '36500d'), time_in_state(n, 6, '36500d') FROM s",
        "SELECT count(*), increase(n) FROM s WHERE time > '2262-01-01' OR time < '1678-01-01'",
        "SELECT count(*), increase(n), time_weighted_avg(n) FROM s WHERE time > '2262-01-01'",
        "SELECT count(*), increase(n), time_weighted_avg(n) FROM s WHERE time < '1600-01-01'",
        "SELECT count(*) FROM s WHERE time > now() + INTERVAL '1d' OR time < current_date - INTERVAL '1d'",
        "SELECT a.time, b.time FROM s a JOIN s b ON abs(a.time - b.time) < INTERVAL '36500d'",
        "EXPLAIN SELECT count(*) FROM s WHERE time > '1600-01-01' AND time < '2300-01-01'",
    ];
    for settings in
        ["period = '100ms'", "period = '31d'\ntime_step = '1d'", "period = '31d'\nencoding = 'plain'"]
    {
        let sent = store(settings);
        for store in [sent.clone().aged(Time::MAX), sent] {
            let run = |sql: &str, now| {
                weir_query::run(sql, &store, &Options::new(now))
                    .unwrap_or_else(|error| panic!("{sql}: {error}"))
            };
            assert_eq!(
                lines(&run("SELECT count(n), sum(n), increase(n) FROM s", 0)),
                ["6 21 5"],
                "{settings}"
            );
            for now in [Time::MIN, 0, Time::MAX] {
                others.iter().for_each(|sql| drop(serde_json::to_string(&run(sql, now)).unwrap()));
            }
            for width in ["'1d'", "'365d'", "'100 years'", "'1 month'"] {
                for zone in ["UTC", "Pacific/Apia", "Europe/Berlin"] {
                    let sql = format!(
                        "SELECT time_bucket({width}, time, '{zone}'), increase(n), time_weighted_avg(n) FROM s GROUP BY 1"
                    );
                    assert!(run(&sql, Time::MAX).rows.len() >= 3, "{sql}");
                }
            }
        }
    }
}

#[test]
fn window_sizes_are_studied_up_to_the_ends_of_the_axis() {
    let store = store("period = '1m'");
    let sql = "SELECT avg(n) FROM s";
    for step in [365 * DAY, 36_500 * DAY] {
        let history = History::read(sql, &store, &Options::new(0), (-MAX_TIME - DAY..MAX_TIME + 1, step), 2);
        assert_eq!(history.unwrap().rows(), 6);
    }
}

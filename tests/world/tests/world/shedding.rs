//! Load in virtual time: what lags, what is thinned, and what answers say of it.

use weir_cdm::time::{SECOND, rfc3339};
use weir_gateway::shedding::{LoadLimits, Usage};
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::{POLICY, START, World, reading};

use crate::mishaps::run_for;

fn world() -> World {
    let mut world = World::new(1);
    let critical = POLICY.replace("'s", "'vital") + "priority = 'critical'";
    world.settings.streams = [format!("{POLICY}priority = 'low'"), critical]
        .map(|text| PolicyText::parse(&text, 0).unwrap())
        .into();
    world.settings.journal_size = 2_000_000;
    world.restart();
    world
}

#[test]
fn a_lagging_stream_says_so_and_is_exact_afterwards() {
    let mut world = world();
    let mut values = run_for(&mut world, 20);
    world.stalled = true;
    values.extend(run_for(&mut world, 30));
    world.gateway().shed(world.now, LoadLimits::default(), Usage::default());
    values.extend(run_for(&mut world, 2));
    let answer = world.query("SELECT count(v) FROM s");
    assert!(answer["complete"] == false && answer["missing"][0]["kind"] == "lagging", "{answer}");
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn only_a_journal_about_to_overflow_is_thinned_and_never_a_critical_one() {
    let (mut world, mut sent, mut vital) = (world(), 0, 0);
    world.stalled = true;
    let padding = format!(r#","note":"{}""#, "x".repeat(200));
    for _ in 0..60 {
        let low: Vec<_> = (0..100).map(|device| reading(device % 4, world.now, 1, &padding)).collect();
        assert!(world.publish(&low));
        sent += 100;
        let critical = low.iter().map(|message| Publication { topic: "vital/a".into(), ..message.clone() });
        vital += 100 * i64::from(world.publish(&critical.collect::<Vec<_>>()));
        world.advance(SECOND);
    }
    world.settle();
    let ledger = world.status().ledger;
    assert!(ledger["shed"] > 1_000 && ledger["counted"] > 2_500, "{ledger:?}");
    assert_eq!((ledger["shed"] + ledger["counted"], ledger["dropped"]), (sent, 0));
    let answer = world.query("SELECT count(v) FROM s");
    assert_eq!(answer["rows"][0][0]["low"], ledger["counted"]);
    assert!(
        answer["missing"].to_string().contains(&format!("{} messages were thinned", ledger["shed"])),
        "{answer}"
    );
    let last_second = format!("SELECT count(v) FROM s WHERE time = '{}'", rfc3339(START + 59 * SECOND));
    assert!(world.query(&last_second)["missing"].to_string().contains(r#""kind":"thinned""#));
    let answer = world.query("SELECT count(v) FROM vital");
    assert!(
        vital < 6_000 && answer["rows"][0][0]["low"] == vital && answer["missing"].is_null(),
        "{vital} {answer}"
    );
}

#[test]
fn a_busy_central_has_gateways_hold_their_frames_for_a_while() {
    let mut world = World::started(1);
    let mut values = run_for(&mut world, 15);
    let frames = [Publication::new("cdm/g/s", Vec::new())];
    world.hub.handle_pressure(&frames, 0.2, world.now);
    assert!(
        world
            .hub
            .poll_outgoing()
            .iter()
            .all(|message| !message.payload.windows(5).any(|word| word == b"pause"))
    );
    world.hub.handle_pressure(&frames, 1.0, world.now);
    values.extend(run_for(&mut world, 2));
    let before = world.status().frames;
    values.extend(run_for(&mut world, 18));
    assert_eq!(world.status().frames, before);
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

//! Verbatim streams: when their payloads arrive, and what outages, budgets, full spools and retention do to them.

use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_gateway::Settings;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::central::age_into_days;
use weir_world::{START, World};

use crate::mishaps::lost;

const CRITICAL: &str = "period = '1h'\npriority = 'critical'";

/// Returns a world that began at a midnight, with the verbatim stream `s` and an ordinary stream `z`.
fn world(policy: &str, settings: Settings) -> World {
    let verbatim = format!("name = 's'\ntopic = 's/{{device}}'\nformat = 'verbatim'\n{policy}");
    let policies = [&verbatim[..], "name = 'z'\ntopic = 'z'\nperiod = '10m'"];
    let mut world = World::new(1);
    world.settings =
        Settings { streams: policies.map(|text| PolicyText::parse(text, 0).unwrap()).into(), ..settings };
    world.now = START - START % DAY + DAY;
    world.next_round = Some(world.now);
    world.restart();
    world.wait(MINUTE);
    world
}

fn budget(text: &str) -> Settings {
    Settings { budget: Some(text.parse().unwrap()), ..Settings::default() }
}

/// Publishes random letters and digits, which compress to three quarters, and adds them to `sent`.
fn publish_noise(world: &mut World, length: usize, sent: &mut Vec<String>) {
    let payload: String = (0..length).map(|_| world.random.alphanumeric()).collect();
    assert!(world.publish(&[Publication::new("s/d0", payload.clone())]));
    sent.push(payload);
}

fn stored(world: &World) -> Vec<String> {
    let answer = world.query("SELECT payload FROM s");
    let rows = answer["rows"].as_array().into_iter().flatten();
    rows.map(|row| row[0].as_str().unwrap().to_owned()).collect()
}

fn frames_sent(world: &World) -> usize {
    world.sent.iter().filter(|message| message.topic == "cdm/g/s").count()
}

/// Lets a minute pass, in steps that end small so that answers come before anyone asks again.
fn pass_minute(world: &mut World) {
    world.advance(MINUTE - 4 * SECOND);
    world.wait(4 * SECOND);
}

#[test]
fn a_critical_payload_arrives_within_seconds_with_or_without_a_budget() {
    for settings in [Settings::default(), budget("100kB/day")] {
        let (mut world, mut sent) = (world(CRITICAL, settings), Vec::new());
        for _ in 0..10 {
            publish_noise(&mut world, 100, &mut sent);
            world.wait(2 * SECOND);
            assert_eq!(stored(&world), sent);
            world.wait(20 * SECOND);
        }
        assert_eq!(frames_sent(&world), 10);
    }
}

#[test]
fn an_ordinary_payload_waits_for_the_end_of_its_period() {
    let (mut world, mut sent) = (world("period = '1m'", Settings::default()), Vec::new());
    publish_noise(&mut world, 100, &mut sent);
    world.wait(30 * SECOND);
    assert_eq!(frames_sent(&world), 0);
    world.wait(MINUTE);
    assert_eq!(stored(&world), sent);
}

#[test]
fn a_burst_makes_one_frame_a_second() {
    let (mut world, mut sent) = (world(CRITICAL, Settings::default()), Vec::new());
    for _ in 0..200 {
        publish_noise(&mut world, 20, &mut sent);
        world.advance(50 * MILLISECOND);
    }
    world.wait(3 * SECOND);
    assert_eq!((frames_sent(&world), stored(&world)), (10, sent));
}

#[test]
fn payloads_keep_their_order_through_an_outage_a_crash_and_retention() {
    let settings = Settings { max_frame: 20_000, ..Settings::default() };
    let (mut world, mut sent) = (world(CRITICAL, settings), Vec::new());
    world.set_link(false);
    for (index, length) in [5, 0, 0, 200_000, 1_025, 5, 30_000, 0].into_iter().enumerate() {
        publish_noise(&mut world, length, &mut sent);
        if index == 5 {
            world.restart();
            world.set_link(false);
        }
        world.wait(2 * SECOND);
    }
    world.restart();
    world.settle();
    assert!(stored(&world) == sent);
    assert!(world.sent.iter().all(|message| message.payload.len() <= 20_000));

    let listing = |world: &World| world.query("SELECT time, payload FROM s")["rows"].clone();
    let before = listing(&world);
    age_into_days(world.hub.store(), world.now);
    assert!(listing(&world) == before);
}

#[test]
fn a_budget_delays_payloads_and_gives_none_up() {
    for policy in ["period = '1m'", CRITICAL] {
        let (mut world, mut sent) = (world(policy, budget("200kB/day")), Vec::new());
        // Unchecked, these payloads would spend the day's budget in five hours.
        for _ in 0..8 * 60 {
            publish_noise(&mut world, 500, &mut sent);
            pass_minute(&mut world);
        }
        assert!(world.billed < 200_000, "{policy}: {}", world.billed);
        let arrived = stored(&world);
        assert!((1..sent.len()).contains(&arrived.len()) && sent.starts_with(&arrived), "{policy}");
        assert_eq!(world.query("SELECT count(*) FROM s")["complete"], false);

        world.settings.budget = None;
        world.restart();
        world.settle();
        assert!(stored(&world) == sent, "{policy}");
    }
}

#[test]
fn a_full_spool_gives_up_the_oldest_payloads_and_says_so() {
    let mut settings = Settings { spool_size: 60_000, ..Settings::default() };
    settings.link_timers.keep_alive = Some(weir_world::KEEP_ALIVE);
    let (mut world, mut sent) = (world(CRITICAL, settings), Vec::new());
    world.set_link(false);
    for _ in 0..60 {
        // Totals would keep the texts of such a frame, and lose their order and their times.
        for _ in 0..4 {
            publish_noise(&mut world, 600, &mut sent);
            world.advance(250 * MILLISECOND);
        }
    }
    world.wait(2 * SECOND);
    world.settle();
    let arrived = stored(&world);
    assert!((1..sent.len()).contains(&arrived.len()) && sent.ends_with(&arrived));
    let ledger = world.status().ledger;
    assert_eq!(
        [ledger["counted"], ledger["dropped"]],
        [arrived.len(), sent.len() - arrived.len()].map(|count| count as u64)
    );
    assert!(!lost(&world).is_empty());
}

#[test]
fn frames_that_the_first_central_cannot_read_wait_cheaply_for_its_upgrade() {
    let (mut world, mut sent) = (world(CRITICAL, Settings::default()), Vec::new());
    // Like the first release with a frame of version 2, central logs an error and answers nothing.
    world.limits.has_old_central = true;
    world.limits.tamper = Some(|message| {
        if message.topic == "cdm/g/s" {
            message.payload.truncate(message.payload.len() - 1);
        }
    });
    world.refused = Some(0);
    world.restart();
    for minute in 0..6 * HOUR / MINUTE {
        if minute % 10 == 0 {
            publish_noise(&mut world, 2_000, &mut sent);
        }
        assert!(world.publish(&[Publication::new("z", "1")]));
        pass_minute(&mut world);
    }
    // All the attempts together cost less than sending each of the 36 frames twice.
    assert!(frames_sent(&world) < 2 * sent.len(), "{}", frames_sent(&world));
    assert!(world.query("SELECT count(*) FROM z")["rows"][0][0]["value"].as_i64() > Some(340));
    assert!(lost(&world).is_empty());

    world.limits = Default::default();
    world.restart();
    world.settle();
    assert!(stored(&world) == sent);
}

//! With `uplink.send_every`, frames wait and go together.

use std::time::Duration;

use weir_cdm::frame;
use weir_cdm::time::{self, MINUTE, SECOND, rfc3339};
use weir_gateway::Settings;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::{POLICY, World, reading};

use crate::lazy_acks::{frames, reports, reset_counts};
use crate::mishaps::run_for;

fn world(policy: &str) -> World {
    let mut world = World::steered(
        policy,
        Settings { send_every: Some(Duration::from_secs(120)), ..Settings::default() },
    );
    world.wait(5 * SECOND);
    world
}

#[test]
fn frames_go_together_and_chained_with_no_reports_and_no_untrue_answers() {
    // The second device pauses for longer than a period, which makes the stream idle between its readings.
    for every in [1, 25] {
        let mut world = world(POLICY);
        let mut times = Vec::new();
        for second in 0..720 {
            if second == 120 {
                reset_counts(&mut world);
            }
            if second % every == 0 {
                assert!(world.publish(&[reading(0, world.now, 1, "")]));
                times.push(world.now);
            }
            world.advance(SECOND);
            if second % 7 == 3 {
                let end = time::floor(world.now - second % 200 * SECOND, 10 * SECOND);
                let answer = world.query(&format!("SELECT count(v) FROM s WHERE time < '{}'", rfc3339(end)));
                let truth = times.iter().filter(|&&time| time < end).count();
                assert!(answer["complete"] == false || answer["rows"][0][0]["low"] == truth, "{answer}");
                assert!(answer["complete"] == true || world.now - end < 3 * MINUTE, "{answer}");
            }
        }
        assert_eq!((world.writes, reports(&world.sent), world.status().backlog_frames), (5, 0, 0));
        assert!(frames(&world.sent).into_iter().all(|frame| frame::chain_link(frame).is_some()));
        world.settle();
        assert_eq!(world.totals("")[0], times.len() as i64);
    }
}

#[test]
fn an_alarm_does_not_wait() {
    let mut world = world(&format!("{POLICY}[[alarm]]\nname = 'high'\nmeasure = 'v'\nabove = 100"));
    assert!(world.publish(&[reading(0, world.now, 101, "")]));
    world.wait(2 * SECOND);
    assert_eq!(world.alarms.len(), 1);
    world.wait(MINUTE);
    assert_eq!(frames(&world.sent).len(), 0);
}

#[test]
fn a_critical_stream_does_not_wait() {
    let mut world = world(POLICY);
    let critical = "name = 'z'\ntopic = 'z'\nperiod = '10s'\npriority = 'critical'";
    world.settings.streams.push(PolicyText::parse(critical, 0).unwrap());
    world.restart();
    world.wait(5 * SECOND);
    assert!(world.publish(&[Publication::new("z", "1")]));
    world.wait(15 * SECOND);
    assert_eq!(world.query("SELECT count(*) FROM z")["rows"][0][0]["low"], 1);
}

#[test]
fn a_gateway_that_stops_sends_what_waits() {
    let mut world = world(POLICY);
    let values = run_for(&mut world, 45);
    assert_eq!(frames(&world.sent).len(), 0);
    world.stop();
    assert_eq!(world.totals(""), totals_of(values));
}

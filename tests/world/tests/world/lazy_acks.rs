//! Most frames ask for no answer. That saves bytes, and nothing else may come of it.

use std::time::Duration;

use weir_cdm::billing::Transport;
use weir_cdm::control::link::Feedback;
use weir_cdm::control::{self, Control, Fetch, Status};
use weir_cdm::frame::{self, Ack, Envelope};
use weir_cdm::time::{HOUR, MILLISECOND, MINUTE, SECOND, rfc3339};
use weir_central::hub::Event;
use weir_gateway::stream::PolicyText;
use weir_mqtt::Publication;
use weir_testkit::totals_of;
use weir_world::{POLICY, START, World, reading};

use crate::mishaps::{lost, run_for};

/// Returns a world that is not yet started, whose gateway leaves the keep-alive at its default.
pub fn world_over(transport: Transport) -> World {
    let mut world = World::new(1);
    world.settings.transport = transport;
    world.settings.link_timers.keep_alive = None;
    world
}

/// Returns how many of the messages are reports.
pub fn reports(sent: &[Publication]) -> usize {
    sent.iter().filter(|message| matches!(control::decode(&message.payload), Ok(Status::Report(_)))).count()
}

pub fn frames(sent: &[Publication]) -> Vec<&[u8]> {
    sent.iter()
        .filter(|message| message.topic.starts_with("cdm/"))
        .map(|message| &message.payload[..])
        .collect()
}

/// Forgets all that the world has counted.
pub fn reset_counts(world: &mut World) {
    world.sent.clear();
    world.received.clear();
    world.writes = 0;
    world.billed = 0;
    world.connections = 0;
}

/// Lets a second pass, and then enough short steps for an answer to come back at once.
pub fn pass_second(world: &mut World) {
    world.advance(SECOND - 3 * MILLISECOND);
    (0..3).for_each(|_| world.advance(MILLISECOND));
}

fn is_lazy(frame: &[u8]) -> bool {
    frame::chain_link(frame).is_some_and(|link| link.ack == Ack::Lazy)
}

#[test]
fn a_cut_takes_one_packet_and_a_thirty_second_of_an_answer() {
    for (transport, streams, most) in [
        (Transport::Mqtt, 1, 145),
        (Transport::Mqtt, 4, 170),
        (Transport::Udp, 1, 60),
        (Transport::Udp, 4, 70),
    ] {
        let mut world = world_over(transport);
        let policy = |number| format!("name = 's{number}'\ntopic = 's{number}'\nperiod = '2s'");
        world.settings.streams =
            (0..streams).map(|number| PolicyText::parse(&policy(number), 0).unwrap()).collect();
        world.restart();
        let feed = |world: &mut World, periods: i64| {
            for second in 0..2 * periods {
                let row = |number| Publication::new(format!("s{number}"), (second % 7).to_string());
                assert!(world.publish(&(0..streams).map(row).collect::<Vec<_>>()));
                pass_second(world);
            }
        };
        feed(&mut world, 40);
        reset_counts(&mut world);
        feed(&mut world, 64);
        let frames = frames(&world.sent);
        assert_eq!((world.writes, frames.len(), world.sent.len()), (64, 64 * streams, 64 * streams));
        assert_eq!(world.received.len(), 2);
        let overhead = (world.billed - frames.iter().map(|frame| frame.len() as u64).sum::<u64>()) / 64;
        println!("{transport}, {streams} streams: {overhead} bytes a period");
        assert!(overhead <= most, "{transport}, {streams} streams: {overhead}");
    }
}

#[test]
fn unconfirmed_frames_are_no_backlog() {
    let mut world = world_over(Transport::Mqtt);
    world.restart();
    let values = run_for(&mut world, 205);
    assert!(world.gateway().spool.next_waiting(0).unwrap().is_some());
    let earlier = format!(" WHERE time < '{}'", rfc3339(START + 200 * SECOND));
    assert_eq!(world.query(&format!("SELECT count(v) FROM s{earlier}"))["complete"], true);
    assert_eq!(world.totals(&earlier), totals_of(values[..200].iter().copied()));

    // A report that is due for another reason does not count them, so none has to follow when they are gone.
    reset_counts(&mut world);
    let hello = control::encode(&Control::Hello);
    world.node.as_mut().unwrap().uplink.handle_control(&hello, world.now).unwrap();
    run_for(&mut world, 600);
    assert_eq!((reports(&world.sent), world.status().backlog_frames), (1, 0));
}

#[test]
fn a_critical_stream_and_a_slow_one_ask_in_time() {
    for (policy, step, lazy_share) in [
        (format!("{POLICY}priority = 'critical'"), 5 * SECOND, 0..=0),
        (POLICY.replace("10s", "15m"), MINUTE, 8..=9),
        (POLICY.replace("10s", "1h"), 5 * MINUTE, 5..=5),
    ] {
        let mut world = world_over(Transport::Mqtt);
        world.settings.streams = vec![PolicyText::parse(&policy, 0).unwrap()];
        world.restart();
        let send = |world: &mut World, count| {
            reset_counts(world);
            while frames(&world.sent).len() < count {
                assert!(world.publish(&[reading(0, world.now, 1, "")]));
                world.advance(step - SECOND);
                pass_second(world);
            }
        };
        send(&mut world, 3);
        send(&mut world, 10);
        let lazy = frames(&world.sent).into_iter().filter(|frame| is_lazy(frame)).count();
        assert!(lazy_share.contains(&lazy) && reports(&world.sent) == 0, "{policy}: {lazy}");
    }
}

#[test]
fn a_last_frame_that_is_lost_is_found_by_the_report_that_the_stream_is_idle() {
    let mut world = World::started(1);
    let values = run_for(&mut world, 50);
    world.faults.loss = 1.0;
    world.wait(3 * SECOND);
    assert!(is_lazy(frames(&world.sent).last().unwrap()));
    world.faults.loss = 0.0;
    for _ in 0..40 {
        world.advance(SECOND);
        let answer = world.query("SELECT count(v) FROM s");
        assert!(answer["complete"] == false || answer["rows"][0][0]["low"] == 50, "{answer}");
    }
    assert_eq!(world.query("SELECT count(v) FROM s")["complete"], true);
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn lazy_frames_that_a_broker_drops_silently_are_named_as_stuck_and_sent_ever_less_often() {
    let mut world = world_over(Transport::Mqtt);
    world.limits.tamper = Some(|message| {
        if message.topic == "cdm/g/s" {
            message.topic = "denied".into();
        }
    });
    world.restart();
    let mut values = run_for(&mut world, 1_200);
    assert!(is_lazy(frames(&world.sent)[0]));
    assert_eq!(world.conditions(), ["frame_stuck"]);
    reset_counts(&mut world);
    values.extend(run_for(&mut world, 1_200));
    assert!(frames(&world.sent).len() < 20, "{}", frames(&world.sent).len());
    world.limits.tamper = None;
    world.settle();
    assert_eq!(world.totals(""), totals_of(values));
}

#[test]
fn a_small_spool_gives_up_nothing_for_unconfirmed_frames() {
    for send_every in [None, Some(Duration::from_secs(3_600))] {
        let mut world = world_over(Transport::Mqtt);
        world.settings.spool_size = 2_000;
        world.settings.send_every = send_every;
        world.restart();
        let values = run_for(&mut world, 900);
        world.stop();
        assert_eq!((world.totals(""), lost(&world)), (totals_of(values), vec![]));
        for second in (5..900).step_by(10) {
            let sql = format!("SELECT avg(v) FROM s WHERE time = '{}'", rfc3339(START + second * SECOND));
            let [low, high] =
                ["low", "high"].map(|end| world.query(&sql)["rows"][0][0][end].as_f64().unwrap());
            assert!(high - low <= 6.0, "second {second}");
        }
    }
}

#[test]
fn a_budget_is_not_charged_again_for_unconfirmed_frames() {
    let frame_bytes = |budget: Option<&str>| {
        let mut world = world_over(Transport::Mqtt);
        world.settings.streams = vec![PolicyText::parse(&POLICY.replace("10s", "1m"), 0).unwrap()];
        world.settings.budget = budget.map(|text| text.parse().unwrap());
        world.restart();
        run_for(&mut world, (HOUR / SECOND) as usize);
        (world.status().frames, world.status().frame_bytes, world.billed * 24)
    };
    let (frames, bytes, billed_a_day) = frame_bytes(None);
    let (frames_under_budget, bytes_under_budget, _) =
        frame_bytes(Some(&format!("{}B/day", billed_a_day * 3 / 2)));
    assert_eq!((frames_under_budget, bytes_under_budget), (frames, bytes));
}

#[test]
fn a_cumulative_answer_is_not_taken_for_that_of_a_revision() {
    let mut world = World::new(1);
    world.settings.streams = vec![PolicyText::parse(&format!("{POLICY}detail = 'totals'"), 0).unwrap()];
    world.restart();
    run_for(&mut world, 30);
    world.settle();
    let Ok(Envelope::Frame { slice, generation }) = frame::open(frames(&world.sent)[0]) else { panic!() };
    world.faults.loss = 1.0;
    world.fetch(Fetch {
        stream: "s".into(),
        run: slice.run,
        start: slice.start,
        generation,
        series: vec![0],
    });
    world.advance(SECOND);
    let stored = control::encode(&Feedback::Stored(vec![("s".into(), slice.run, 0, slice.positions().end)]));
    world.node.as_mut().unwrap().uplink.handle_control(&stored, world.now).unwrap();
    world.set_link(false);
    world.settle();
    let events = world.hub.poll_events();
    assert!(matches!(events[..], [Event::Resent { .. }]), "{events:?}");
}

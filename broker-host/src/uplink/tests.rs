//! Checks that the uplink's deadlines are complete: a driver that sleeps until them sends what one that
//! polls all the time sends, at the same instants.

use std::sync::Arc;
use std::time::Duration;

use weir_cdm::alarm::{Alarm, Comparison, Limit};
use weir_cdm::control::{self, Control, Holds, Status};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{DAY, HOUR, Time};
use weir_mqtt::Publication;

use super::{Elapsed, Ending, Uplink};
use crate::disk::Memory;
use crate::gateway::{Gateway, Parts};
use crate::host::Host;
use crate::modules::Compiler;
use crate::policy_text::PolicyText;
use crate::settings::Settings;
use crate::spool::Spool;
use crate::stream::Step;

const START: Time = 20_000 * DAY;
const POLICY: &str = "name = 's'\ntopic = 's'\nperiod = '1m'\n";
/// Every timer that has no jitter is a whole number of these.
const TICK: Duration = Duration::from_secs(5);

/// Returns a connected uplink, whose gateway has one frame in its spool.
fn connected_uplink(compiler: &Arc<Compiler>) -> Uplink {
    let parts = Parts {
        id: "site".into(),
        journals: Arc::new(Memory::default()),
        volatile: false,
        module_files: Arc::new(Memory::default()),
        spool: Arc::new(Spool::in_memory(u64::MAX).unwrap()),
        compiler: compiler.clone(),
        random: fastrand::Rng::with_seed(1),
    };
    let settings = Settings { streams: vec![PolicyText::parse(POLICY, 0).unwrap()], ..Settings::default() };
    let (gateway, mut workers) = Gateway::open(parts, &settings, START).unwrap();
    gateway.handle_listening(START);
    gateway.append(&[Publication::new("s", br#"{"v":1}"#.to_vec())], START).unwrap();
    gateway.intake().tick(START + HOUR);
    while workers[0].step(START + HOUR).unwrap() == Step::Worked {}
    assert!(gateway.spool.has_waiting().unwrap());
    let mut uplink = Uplink::new(gateway);
    uplink.handle_dialing(Elapsed::START, 0);
    uplink.handle_connected();
    uplink
}

/// Polls at `now` against a central that gets nothing but reports, and so asks for the policy whenever it
/// answers a report. It answers only in even hours. Returns the messages sent.
fn exchange(uplink: &mut Uplink, now: Elapsed) -> Vec<Publication> {
    let mut sent = Vec::new();
    loop {
        let messages: Vec<_> = uplink.poll(now, 0).unwrap().into_iter().map(|sent| sent.message).collect();
        if messages.is_empty() {
            return sent;
        }
        for message in &messages {
            if let Ok(Status::Report(report)) = control::decode(&message.payload)
                && (now.since_start().as_secs() / 3_600).is_multiple_of(2)
            {
                let holds = Holds { boot: report.boot, number: report.number, epoch: 1, runs: Vec::new() };
                for answer in [Control::Holds(holds), Control::Describe("s".into())] {
                    uplink.handle_control(&control::encode(&answer), START).unwrap();
                }
            }
        }
        sent.extend(messages);
    }
}

/// Runs for six hours with an alarm waiting. Returns each payload with its time, and the number of wake-ups.
fn run(mut uplink: Uplink, next: impl Fn(&Uplink, Elapsed) -> Elapsed) -> (Vec<(Elapsed, Vec<u8>)>, usize) {
    let alarm = Alarm {
        name: "high".into(),
        measure: "v".into(),
        dimensions: Vec::new(),
        limit: Limit(Comparison::Above, Decimal::ONE),
        raised: true,
        time: START,
        value: Decimal::ONE,
        suppressed: 0,
    };
    uplink.gateway.spool.add_alarms("s", &[alarm.into()]).unwrap();
    let mut sent = Vec::new();
    let mut wakeups = 0;
    let mut now = Elapsed::START;
    while now < Elapsed::from_start(Duration::from_secs(6 * 3_600)) {
        sent.extend(exchange(&mut uplink, now).into_iter().map(|message| (now, message.payload.to_vec())));
        wakeups += 1;
        now = next(&uplink, now);
    }
    (sent, wakeups)
}

#[test]
fn a_brokers_terms_are_reported_and_kept_to_and_cause_no_new_connection() {
    let mut uplink = connected_uplink(&Compiler::new(Host::new(None).unwrap()).unwrap());
    uplink.handle_terms(super::Terms { keep_alive: Duration::from_secs(30), max_message_bytes: Some(8_000) });
    uplink.poll(Elapsed::START, 0).unwrap();
    assert_eq!((uplink.link_report().actual_keep_alive, uplink.route.max_message_bytes()), (Some(30), 8_000));
    assert!(!uplink.wants_to_leave());
}

#[test]
fn a_driver_that_sleeps_until_each_deadline_misses_nothing() {
    let compiler = Compiler::new(Host::new(None).unwrap()).unwrap();

    let (when_polling, polls) = run(connected_uplink(&compiler), |_, now| now + TICK);
    let (when_sleeping, wakeups) =
        run(connected_uplink(&compiler), |uplink, _| uplink.next_deadline().unwrap());
    assert!(when_polling.len() > 50, "{} messages", when_polling.len());
    assert_eq!(when_sleeping, when_polling);
    assert!(wakeups < polls / 20, "{wakeups} wake-ups");

    // Without a connection, the deadline is the first instant at which the next attempt is due.
    let mut uplink = connected_uplink(&compiler);
    let mut now = Elapsed::START;
    for _ in 0..15 {
        uplink.handle_ended(Ending::Unreachable, now, 0);
        now = uplink.next_deadline().unwrap();
        assert!(!uplink.is_due(now - Duration::from_nanos(1)).unwrap());
        assert!(uplink.is_due(now).unwrap());
        uplink.handle_dialing(now, 0);
    }
}

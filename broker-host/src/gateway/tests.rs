//! Tests that the intake's and the workers' deadlines and wake-ups are complete, and that commands
//! reach a worker. Also tests watermarks, marks and lag around a worker's sleep. The gateway is in memory
//! and its time is virtual.

use std::sync::LazyLock;
use std::time::Duration;

use weir_cdm::control::{self, Status};
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};

use super::*;
use crate::disk::Memory;
use crate::host::Host;
use crate::stream::Step;
use crate::uplink::{Elapsed, Uplink};

const START: Time = 20_000 * DAY;
const POLICY: &str = "name = 's'\ntopic = 's'\nperiod = '1m'\ngrace = '10s'\n";

static COMPILER: LazyLock<Arc<Compiler>> = LazyLock::new(|| Compiler::new(Host::new(None).unwrap()).unwrap());

fn open() -> (Arc<Gateway>, Worker) {
    let parts = Parts {
        id: "site".into(),
        journals: Arc::new(Memory::default()),
        volatile: false,
        module_files: Arc::new(Memory::default()),
        spool: Arc::new(Spool::in_memory(u64::MAX).unwrap()),
        compiler: COMPILER.clone(),
        random: fastrand::Rng::with_seed(1),
    };
    let settings = Settings { streams: vec![PolicyText::parse(POLICY, 0).unwrap()], ..Settings::default() };
    let (gateway, mut workers) = Gateway::open(parts, &settings, START).unwrap();
    (gateway, workers.remove(0))
}

fn publish(gateway: &Gateway, now: Time) {
    gateway.append(&[Publication::new("s", br#"{"v":1}"#.to_vec())], now).unwrap();
}

fn catch_up(worker: &mut Worker, now: Time) {
    while worker.step(now).unwrap() == Step::Worked {}
}

/// What central could learn of the stream at one instant.
#[derive(Debug, PartialEq)]
struct Observation {
    frame_bytes: u64,
    watermark: Time,
    is_idle: bool,
    journal_bytes: u64,
}

/// Runs for twenty minutes with a few messages, and observes the stream each second. Unless `is_polled`,
/// the intake and the worker run only when woken or due. Also returns how often either has run.
fn observe(is_polled: bool) -> (Vec<Observation>, u32) {
    // The messages at 65 and 425 arrive within a grace, so a cut holds their readings back.
    const MESSAGE_SECONDS: [i64; 6] = [3, 20, 65, 425, 700, 790];
    let (gateway, mut worker) = open();
    let stream = worker.stream().clone();
    let mut intake_due = Some(START);
    let mut worker_due = Some(START);
    let mut runs = 0;
    let mut observations = Vec::new();
    for second in 0..1_200 {
        let now = START + second * SECOND;
        if MESSAGE_SECONDS.contains(&second) {
            publish(&gateway, now);
        }
        let is_due = |deadline: Option<Time>| is_polled || deadline.is_some_and(|deadline| deadline <= now);
        if gateway.wakeups.cuts.take() || is_due(intake_due) {
            gateway.intake().tick(now);
            intake_due = gateway.intake().next_deadline(now);
            runs += 1;
        }
        if stream.take_worker_wakeup() || is_due(worker_due) {
            catch_up(&mut worker, now);
            worker_due = worker.next_deadline(now);
            runs += 1;
        }
        let status = stream.status();
        observations.push(Observation {
            frame_bytes: status.frame_bytes,
            watermark: status.watermark,
            is_idle: status.is_idle,
            journal_bytes: stream.journal.bytes_written(),
        });
    }
    assert_eq!(stream.status().ledger.messages(), MESSAGE_SECONDS.len() as u64);
    (observations, runs)
}

#[test]
fn a_gateway_that_is_woken_does_what_a_polled_one_does() {
    let (polled, _) = observe(true);
    let (woken, runs) = observe(false);
    for (second, (polled, woken)) in polled.iter().zip(&woken).enumerate() {
        assert_eq!(polled, woken, "at second {second}");
    }
    assert!(runs < 100, "{runs}");
}

#[test]
fn an_idle_gateway_writes_nothing_and_wakes_no_other_loop() {
    let (gateway, mut worker) = open();
    publish(&gateway, START);
    gateway.intake().tick(START + HOUR);
    catch_up(&mut worker, START + HOUR);
    let Wakeups { uplink, cuts, sync, meter, shedder, jobs, devices } = &*gateway.wakeups;
    let take_wakeups = || [uplink, cuts, sync, meter, shedder, jobs, devices].map(|wakeup| wakeup.take());
    take_wakeups();
    let stream = worker.stream().clone();
    let writes = || (gateway.spool.changes(), stream.journal.bytes_written());
    let before = writes();
    for minute in 61..120 {
        gateway.intake().tick(START + minute * MINUTE);
        catch_up(&mut worker, START + minute * MINUTE);
    }
    assert_eq!(writes(), before);
    assert_eq!(take_wakeups(), [false; 7]);
    assert_eq!(gateway.intake().next_deadline(START + 2 * HOUR), None);
    assert!(!gateway.has_load());
}

#[test]
fn lag_counts_from_the_first_unread_message_and_not_from_the_workers_last_step() {
    let (gateway, mut worker) = open();
    catch_up(&mut worker, START);
    publish(&gateway, START + 50 * SECOND);
    publish(&gateway, START + 51 * SECOND);
    assert_eq!(gateway.lag(worker.stream(), START + 52 * SECOND), Duration::from_secs(2));
    assert!(gateway.has_load());
}

#[test]
fn a_message_after_a_backward_step_of_the_clock_caps_an_idle_streams_watermark() {
    let (gateway, mut worker) = open();
    let stream = worker.stream().clone();
    catch_up(&mut worker, START + HOUR);
    assert!(stream.status().is_idle);
    assert_eq!(reported_watermark(&gateway), START + HOUR - MINUTE);

    publish(&gateway, START);
    assert_eq!(reported_watermark(&gateway), START - MINUTE, "before the worker has woken");
    catch_up(&mut worker, START);
    assert_eq!(stream.status().watermark, START - MINUTE);
    assert_eq!(reported_watermark(&gateway), START - MINUTE);
}

/// Returns the stream's watermark in the report with which a new connection begins.
fn reported_watermark(gateway: &Arc<Gateway>) -> Time {
    let mut uplink = Uplink::new(gateway.clone());
    uplink.handle_dialing(Elapsed::START, 0);
    uplink.handle_connected();
    let messages = uplink.poll(Elapsed::START, 0).unwrap();
    let Ok(Status::Report(report)) = control::decode(&messages[0].message.payload) else {
        panic!("no report")
    };
    report.streams[0].watermark
}

#[test]
fn a_tick_cannot_overtake_a_message_whose_time_has_been_read() {
    let cut_due = START + 70 * SECOND;
    let (in_order, _worker) = open();
    publish(&in_order, cut_due - SECOND);
    publish(&in_order, cut_due - 1);
    in_order.intake().tick(cut_due);

    let (raced, _worker) = open();
    publish(&raced, cut_due - SECOND);
    std::thread::scope(|scope| {
        // The tick is given time to go first, which it can only if the intake is not locked yet.
        let slow_clock = || {
            scope.spawn(|| raced.intake().tick(cut_due));
            std::thread::sleep(Duration::from_millis(200));
            cut_due - 1
        };
        raced.append(&[Publication::new("s", br#"{"v":1}"#.to_vec())], slow_clock).unwrap();
    });
    raced.intake().tick(cut_due);
    let journal_bytes = |gateway: &Gateway| gateway.stream("s").unwrap().journal.bytes_written();
    assert_eq!(journal_bytes(&raced), journal_bytes(&in_order));
}

#[test]
fn lag_does_not_count_the_sleep_before_a_step_that_fails() {
    let (gateway, mut worker) = open();
    catch_up(&mut worker, START);
    // The worker has to write the new policy to the spool before it reads the message.
    gateway.set_policy("s", 1, Some(&POLICY.replace("1m", "2m")), START + 50 * SECOND).unwrap();
    publish(&gateway, START + 50 * SECOND);
    gateway.spool.refuse_writes();
    assert!(worker.step(START + 51 * SECOND).is_err());
    assert_eq!(gateway.lag(worker.stream(), START + 52 * SECOND), Duration::from_secs(2));
}

#[test]
fn a_refused_policy_is_reported_until_a_later_one_runs() {
    let (gateway, mut worker) = open();
    gateway.set_policy("s", 1, Some("name = 's'\ntopic = 'other'\n"), START).unwrap();
    catch_up(&mut worker, START);
    let status = worker.stream().status();
    assert_eq!((status.policy.version, status.policy_error.map(|(version, _)| version)), (0, Some(1)));
    gateway.set_policy("s", 2, Some(&POLICY.replace("1m", "2m")), START).unwrap();
    catch_up(&mut worker, START);
    let status = worker.stream().status();
    assert_eq!((status.policy.version, status.policy_error), (2, None));
}

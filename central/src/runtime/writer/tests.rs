use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use weir_cdm::control::Control;

use super::*;
use crate::database::{FailureKind, Store};
use crate::model::GatewayState;
use crate::repository::gateways;

/// Starts a writer on a store in memory. Its inbox gives batches of 1,000 frames.
fn start_in_memory() -> (Writer, WriterThread, Channels) {
    let hub = Hub::new(Store::in_memory().unwrap(), 1, now()).unwrap();
    let channels = Channels::new(Inbox::new(true));
    let (writer, thread) = start(hub, channels.clone(), false).unwrap();
    (writer, thread, channels)
}

/// Keeps the writer inside a job until the returned sender is dropped.
async fn occupy(writer: &Writer) -> oneshot::Sender<()> {
    let (release, released) = oneshot::channel::<()>();
    let (announce, has_begun) = oneshot::channel();
    let writer = writer.clone();
    tokio::spawn(async move {
        let wait = move |_: &mut Hub| {
            announce.send(()).unwrap();
            Ok(released.blocking_recv())
        };
        writer.run(wait).await
    });
    has_begun.await.unwrap();
    release
}

#[tokio::test]
async fn ingest_goes_first_and_then_batches_and_jobs_take_turns() {
    let (writer, _thread, channels) = start_in_memory();
    let release = occupy(&writer).await;
    let jobs = join_all((0..4).map(|_| writer.run(|hub| Ok(hub.counts().refused))));
    let flood = async {
        for _ in 0..2_500 {
            channels.inbox.offer(&Publication::new("cdm/g/s", "not a frame"));
        }
        drop(release);
    };
    let (seen, ()) = tokio::join!(biased; jobs, flood);
    assert_eq!(seen.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [1000, 2000, 2500, 2500]);
    assert_eq!(writer.counts().refused, 2_500);
}

#[tokio::test]
async fn the_queue_is_bounded_and_a_job_that_was_refused_never_runs() {
    let (writer, _thread, _) = start_in_memory();
    let release = occupy(&writer).await;
    let runs = Arc::new(AtomicUsize::new(0));
    let jobs = (0..MAX_QUEUED_JOBS + 10).map(|_| {
        let runs = runs.clone();
        writer.run_within(Duration::from_millis(50), move |_| Ok(runs.fetch_add(1, Relaxed)))
    });
    for outcome in tokio::task::unconstrained(join_all(jobs)).await {
        assert_eq!(FailureKind::of(&outcome.unwrap_err()), Some(FailureKind::Transient));
    }
    assert_eq!(writer.jobs.capacity(), 0);
    drop(release);
    writer.run(|_| Ok(())).await.unwrap();
    assert_eq!(runs.load(Relaxed), 0);
}

#[tokio::test]
async fn the_writer_wakes_at_the_hubs_deadline_and_has_none_while_idle() {
    let (writer, _thread, channels) = start_in_memory();
    assert_eq!(writer.run(|hub| Ok(hub.next_deadline(now()))).await.unwrap(), None);
    writer.write(|tx| gateways::add(tx, "g", GatewayState::Offline)).await.unwrap();
    let resync = writer.run(|hub| {
        hub.request_resync();
        Ok(hub.next_deadline(now()))
    });
    let deadline = resync.await.unwrap().unwrap();
    // Nothing but its deadline can wake the writer for the resync, which asks the gateway to report.
    let message = timeout(Duration::from_secs(30), channels.outbox.take()).await.unwrap();
    assert_eq!(control::decode::<Control>(&message.payload).unwrap(), Control::Hello);
    assert!(now() >= deadline);
}

/// Returns a worker without a thread, on a store in memory.
fn new_worker() -> Worker {
    let hub = Hub::new(Store::in_memory().unwrap(), 1, now()).unwrap();
    Worker::new(hub, Channels::new(Inbox::new(true)), false)
}

fn ingest_a_message(worker: &mut Worker) {
    worker.channels.inbox.offer(&Publication::new("cdm/g/s", "not a frame"));
    assert!(worker.ingest());
}

/// Lets a second pass, and handles the hub's timeout.
fn renew_lease(worker: &mut Worker) {
    worker.channels.health.simulate_time_passing(Duration::from_secs(1));
    worker.retry_at = Some(Instant::now());
    worker.timeout_not_before = Instant::now();
    assert!(worker.handle_timeout());
}

#[test]
fn renewing_the_lease_does_not_hide_that_batches_fail() {
    let mut worker = new_worker();
    let health = worker.channels.health.clone();
    // Batches fail on a read-only store, while the timeout succeeds and counts as a renewal.
    worker.is_on_postgres = true;
    worker.hub.write(|tx| tx.batch("PRAGMA query_only = ON")).unwrap();
    for _ in 0..16 {
        ingest_a_message(&mut worker);
        renew_lease(&mut worker);
        assert!(health.trouble().is_some());
        assert!(health.may_have_missed_messages());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let is_lost = async { timeout(Duration::ZERO, health.wait_until_store_is_lost()).await.is_ok() };
    assert!(runtime.block_on(is_lost));

    // No batch has failed since the last renewal.
    renew_lease(&mut worker);
    assert!(health.trouble().is_none());
}

#[test]
fn the_limit_for_a_hang_applies_to_a_whole_turn() {
    let mut worker = new_worker();
    let health = worker.channels.health.clone();
    worker.channels.inbox.offer(&Publication::new("cdm/g/s", "not a frame"));
    // The batch and the job take 3 s each, so neither alone reaches the limit.
    let job: Job = Box::new(|worker| {
        let health = &worker.channels.health;
        assert!(health.trouble().is_none());
        health.simulate_time_passing(Duration::from_secs(3));
        assert!(health.trouble().is_some());
    });
    worker.take_turn(|| {
        health.simulate_time_passing(Duration::from_secs(3));
        Some(job)
    });
    // Messages may have piled up, until a turn finds the inbox empty.
    assert!(health.trouble().is_none());
    assert!(health.may_have_missed_messages());
    worker.take_turn(|| None);
    assert!(!health.may_have_missed_messages());
}

#[tokio::test]
async fn jobs_fail_after_a_stop() {
    let (writer, thread, _) = start_in_memory();
    thread.stop().await.unwrap();
    assert_eq!(writer.run(|_| Ok(())).await.unwrap_err().to_string(), "central is stopping");
}

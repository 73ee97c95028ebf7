//! Tests that a stream's catalogue is kept over restarts. The gateway is in memory, and its time is virtual.

use std::sync::{Arc, LazyLock};

use weir_cdm::control::Fetch;
use weir_cdm::frame::{self, Entry, Header, Jitter, TimedFrame};
use weir_cdm::time::{DAY, MINUTE, SECOND, Time};
use weir_mqtt::Publication;

use crate::disk::Memory;
use crate::host::Host;
use crate::modules::Compiler;
use crate::spool::{AckedRange, Spool};
use crate::stream::{PolicyText, Step, Worker};
use crate::{Gateway, Parts, Settings};

const POLICY: &str = "name = 's'\ntopic = 's/{device}'\nperiod = '1m'\ngrace = '0s'\ntolerance.v = 5\n";

static COMPILER: LazyLock<Arc<Compiler>> =
    LazyLock::new(|| Compiler::new(Host::new(Some(weir_testkit::compiled_modules())).unwrap()).unwrap());

/// A gateway's storage and clock, which outlast its restarts.
struct Site {
    journals: Arc<Memory>,
    spool: Arc<Spool>,
    random: fastrand::Rng,
    now: Time,
    running: Option<(Arc<Gateway>, Worker)>,
}

impl Site {
    fn started() -> Self {
        let mut site = Self {
            journals: Arc::default(),
            spool: Arc::new(Spool::in_memory(u64::MAX).unwrap()),
            random: fastrand::Rng::with_seed(1),
            now: 20_000 * DAY,
            running: None,
        };
        site.restart(POLICY);
        site
    }

    /// Kills the gateway if it runs, and starts it. Its worker has made no step yet.
    fn restart(&mut self, policy: &str) {
        self.running = None;
        let parts = Parts {
            id: "site".into(),
            journals: self.journals.clone(),
            volatile: false,
            module_files: Arc::new(Memory::default()),
            spool: self.spool.clone(),
            compiler: COMPILER.clone(),
            random: self.random.fork(),
        };
        let settings =
            Settings { streams: vec![PolicyText::parse(policy, 0).unwrap()], ..Settings::default() };
        let (gateway, mut workers) = Gateway::open(parts, &settings, self.now).unwrap();
        self.running = Some((gateway, workers.remove(0)));
    }

    fn gateway(&self) -> &Gateway {
        &self.running.as_ref().unwrap().0
    }

    fn catch_up(&mut self) {
        let (_, worker) = self.running.as_mut().unwrap();
        while worker.step(self.now).unwrap() == Step::Worked {}
    }

    fn stop(&mut self) {
        self.gateway().close();
        self.catch_up();
    }

    /// Has each of so many devices send the values 0 to 5, ten seconds apart, and returns the period's frame.
    fn period(&mut self, devices: u32) -> TimedFrame {
        for value in 0..6 {
            let message = |device| Publication::new(format!("s/{device}"), format!(r#"{{"v":{value}}}"#));
            self.gateway()
                .append(&Vec::from_iter((0..devices).map(message)), self.now + value * 10 * SECOND)
                .unwrap();
        }
        self.now += MINUTE;
        self.gateway().intake().tick(self.now);
        self.catch_up();
        self.newest_frame()
    }

    fn newest_frame(&self) -> TimedFrame {
        let (record, bytes) = self.spool.newest_slice("s").unwrap().unwrap();
        TimedFrame::decode(&bytes, &mut self.spool.catalogue("s", record.generation).unwrap()).unwrap()
    }

    fn acknowledge_all(&self) {
        let runs = self.spool.runs("s").unwrap();
        let ranges = runs.iter().map(|run| AckedRange {
            stream: "s".into(),
            run: run.run,
            positions: 0..run.position,
        });
        self.spool.acknowledge(&Vec::from_iter(ranges)).unwrap();
    }

    /// Returns each announced ancestor, and how many of its entries are named, after checking the checksum.
    fn ancestors(&self) -> Vec<(u32, u32)> {
        let inheritances = self.spool.inheritances().unwrap().into_iter().map(|inheritance| {
            let own = self.spool.catalogue("s", inheritance.generation).unwrap();
            assert_eq!(own.checksum(inheritance.entries), inheritance.checksum);
            (inheritance.from, inheritance.entries)
        });
        inheritances.collect()
    }

    /// Returns the raw values of the first series in a frame's slice.
    fn drill_down(&self, Header { slice, generation, .. }: &Header) -> Vec<i128> {
        let gateway = self.gateway();
        let generation = *generation;
        gateway.drill_downs.queue(Fetch {
            stream: "s".into(),
            run: slice.run,
            start: slice.start,
            generation,
            series: vec![0],
        });
        assert!(
            gateway.drill_downs.answer_next(|name| gateway.stream(name).map(|stream| stream.journal.clone()))
        );
        let bytes = gateway.drill_downs.take_revisions().remove(0).outcome.unwrap();
        let revision =
            frame::Frame::decode(&bytes, &mut self.spool.catalogue("s", generation).unwrap()).unwrap();
        revision.groups[0].blocks[0].items.iter().map(|item| item.low).collect()
    }
}

#[test]
fn after_a_stop_or_a_crash_nothing_is_announced_again_and_both_sides_can_be_replayed() {
    for is_clean in [true, false] {
        let mut site = Site::started();
        site.period(20);
        let before = site.period(20).frame.header;
        if is_clean {
            site.stop();
        }
        site.acknowledge_all();
        site.restart(POLICY);
        assert_eq!(site.ancestors(), [(before.generation, before.additions.end())]);

        let after = site.period(20).frame.header;
        assert_ne!(after.generation, before.generation);
        assert_eq!((after.additions.first, after.additions.entries.len()), (before.additions.end(), 0));
        assert_eq!([site.drill_down(&before), site.drill_down(&after)], [[0, 1, 2, 3, 4, 5]; 2]);
        site.acknowledge_all();
        assert_eq!(site.ancestors(), []);
    }
}

#[test]
fn restarts_without_contact_name_only_entries_that_were_delivered() {
    let mut site = Site::started();
    site.period(2);
    let delivered = site.period(2).frame.header;
    site.acknowledge_all();
    site.period(3);
    for devices in 4..7 {
        site.restart(POLICY);
        site.restart(POLICY);
        let header = site.period(devices).frame.header;
        assert_eq!(site.spool.catalogue("s", header.generation).unwrap().series_count(), devices);
    }
    assert_eq!(site.ancestors(), [(delivered.generation, delivered.additions.end()); 3]);
}

#[test]
fn a_restored_spool_gives_no_id_a_second_meaning() {
    let mut site = Site::started();
    site.period(1);
    site.stop();
    let backup = site.spool.snapshot().unwrap();
    site.restart(POLICY);
    let original = site.period(2).frame.header;
    site.spool = Arc::new(backup);
    site.journals = Arc::default();
    site.restart(POLICY);
    let restored = site.period(3).frame.header;
    assert_eq!(restored.additions.first, original.additions.first);
    assert_ne!(restored.generation, original.generation);
}

#[test]
fn generations_that_add_nothing_store_nothing_and_go_with_their_frames() {
    let mut site = Site::started();
    (0..70).for_each(|_| drop(site.period(2)));
    let rows = |site: &Site| ["catalogue", "lineage"].map(|table| site.spool.count_rows(table));
    let [parts, _] = rows(&site);
    for _ in 0..10 {
        site.stop();
        site.acknowledge_all();
        site.spool.forget_delivered(usize::MAX).unwrap();
        site.spool.forget_slices("s", &[]).unwrap();
        site.restart(POLICY);
        assert_eq!(site.period(2).frame.groups.len(), 2);
        assert_eq!(rows(&site), [parts, 2]);
    }
}

#[test]
fn a_unit_that_was_changed_for_the_restart_takes_effect() {
    let mut site = Site::started();
    site.period(1);
    site.stop();
    site.restart(&format!("{POLICY}units.v = 'bar'"));
    let additions = site.period(1).frame.header.additions;
    assert!(additions.entries.contains(&Entry::Measure {
        name: "v".into(),
        text: false,
        unit: Some("bar".into())
    }));
    assert_eq!(site.ancestors(), []);
}

#[test]
fn a_generation_that_central_has_refused_is_not_inherited() {
    let mut site = Site::started();
    let generation = site.period(1).frame.header.generation;
    let frames = site.spool.waiting_of_generation("s", generation).unwrap();
    site.spool.mark_refused(frames[0]).unwrap();
    site.restart(POLICY);
    assert_eq!(site.ancestors(), []);
}

#[test]
fn a_frame_that_is_reduced_to_totals_keeps_its_jitter() {
    let mut site = Site::started();
    site.restart(&POLICY.replace("= 5", "= 0.5"));
    assert!(site.period(20).frame.groups[0].clock.len() > 2);
    site.spool.coarsen_backlog(usize::MAX).unwrap();
    let totals = site.newest_frame();
    assert_eq!((totals.frame.groups[0].clock.len(), totals.jitters[0]), (2, Jitter::NONE));
}

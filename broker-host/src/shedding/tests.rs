//! Tests of the shedder against a simple model of a loaded machine, and of the decimator.

use Priority::{Critical, Low, Normal};

use super::*;

/// The seconds between two measurements.
const TICK: f64 = 0.25;

/// One core that runs a low, a normal and a critical stream. Each is a queue of work, in seconds.
struct Machine {
    shedder: Shedder,
    limits: LoadLimits,
    queues: [f64; 3],
    throttles: Vec<Throttle>,
    cpu: f64,
}

impl Machine {
    fn new(cpu: Option<f64>) -> Self {
        let limits = LoadLimits { cpu, ..LoadLimits::default() };
        Self {
            shedder: Shedder::default(),
            limits,
            queues: [0.0; 3],
            throttles: vec![Throttle::default(); 3],
            cpu: 0.0,
        }
    }

    /// Runs with the three streams needing these fractions of the core. Returns the mean use of the core.
    fn run(&mut self, seconds: u32, needs: [f64; 3]) -> f64 {
        let ticks = (f64::from(seconds) / TICK) as u32;
        let mut total = 0.0;
        for _ in 0..ticks {
            let wanted: [f64; 3] = std::array::from_fn(|index| {
                self.queues[index] += needs[index] * TICK;
                self.queues[index].min(self.throttles[index].duty * TICK)
            });
            let squeeze = (TICK / wanted.iter().sum::<f64>()).min(1.0);
            self.queues.iter_mut().zip(wanted).for_each(|(queue, work)| *queue -= work * squeeze);
            self.cpu = wanted.iter().sum::<f64>() * squeeze / TICK;
            total += self.cpu;
            let load = |index: usize| StreamLoad {
                priority: [Low, Normal, Critical][index],
                lag: Duration::from_secs_f64(self.queues[index] / needs[index]),
                fill: 0.0,
            };
            self.throttles = self.shedder.handle_load(
                self.limits,
                Usage { cpu: self.cpu, memory: 0 },
                &[0, 1, 2].map(load),
            );
        }
        total / f64::from(ticks)
    }
}

#[test]
fn low_streams_give_way_first_and_catch_up_afterwards() {
    let mut machine = Machine::new(Some(0.3));
    machine.run(5, [0.7, 0.1, 0.1]);
    let cpu = machine.run(60, [0.7, 0.1, 0.1]);
    assert!((0.27..=0.31).contains(&cpu), "{cpu}");
    assert!(
        machine.queues[0] > 30.0 && machine.queues[1] < 0.1 && machine.queues[2] < 0.1,
        "{:?}",
        machine.queues
    );
    let cpu = machine.run(200, [0.02, 0.02, 0.02]);
    assert!(cpu <= 0.31 && machine.queues[0] < 0.1, "{cpu} {:?}", machine.queues);
    assert_eq!(machine.throttles, [Throttle::default(); 3]);
}

#[test]
fn normal_streams_give_way_next_and_critical_ones_never() {
    let mut machine = Machine::new(Some(0.3));
    machine.run(60, [0.2, 0.3, 0.4]);
    assert_eq!(
        machine.throttles.iter().map(|throttle| throttle.duty).collect::<Vec<_>>(),
        [MIN_DUTY, MIN_DUTY, 1.0]
    );
    assert!(machine.queues[2] < 0.01);
}

#[test]
fn with_no_cpu_limit_a_critical_stream_is_kept_within_the_lag() {
    let mut machine = Machine::new(None);
    for _ in 0..120 {
        machine.run(1, [1.5, 0.9, 0.6]);
        assert!(machine.queues[2] / 0.6 < 10.0, "{:?}", machine.queues);
    }
}

#[test]
fn short_memory_makes_slices_small_until_well_below_the_limit() {
    let mut shedder = Shedder::default();
    let limits = LoadLimits { memory: Some(100 << 20), ..LoadLimits::default() };
    let mut throttle = |megabytes: u64, fill| {
        let usage = Usage { cpu: 0.0, memory: megabytes << 20 };
        shedder.handle_load(limits, usage, &[StreamLoad { priority: Low, lag: Duration::ZERO, fill }])[0]
    };
    assert_eq!(
        [80, 90, 80, 70].map(|megabytes| throttle(megabytes, 0.0).frees_memory),
        [false, true, true, false]
    );
    assert!(throttle(120, 0.5).duty < 1.0 && throttle(120, 0.5).max_slice_bytes == MIN_SLICE_BYTES);
    assert_eq!(throttle(120, 0.95).duty, 1.0);
}

#[test]
fn the_decimator_keeps_every_kth_message_of_each_topic() {
    assert_eq!([0.0, 0.74, 0.76, 0.78, 0.81, 1.5].map(Decimator::keep_one_in), [1, 1, 2, 4, 8, 2_048]);
    let mut decimator = Decimator::default();
    let topics = ["a", "b", "spBv1.0/g/NBIRTH/n", "spBv1.0/g/NDATA/n"];
    let kept: Vec<_> = (0..40).flat_map(|_| topics).filter(|topic| decimator.keeps(topic, 4)).collect();
    assert_eq!(topics.map(|topic| kept.iter().filter(|other| **other == topic).count()), [10, 10, 40, 10]);
}

#[test]
fn sparkplug_births_and_deaths_are_kept_even_behind_a_prefix() {
    let mut decimator = Decimator::default();
    for topic in ["site/spBv1.0/g/NBIRTH/n", "spBv1.0/g/DDEATH/n/d", "spBv1.0/DATA/NBIRTH/n"] {
        assert!((0..8).all(|_| decimator.keeps(topic, 4)), "{topic}");
    }
}

#[test]
fn each_gap_in_a_sparkplug_nodes_messages_has_one_notice() {
    let mut notices = ShedNotices::default();
    assert!(!notices.handle_shed("sdm/pump/p1"));
    assert!(notices.handle_shed("spBv1.0/g/NDATA/n"));
    assert!(!notices.handle_shed("spBv1.0/g/DDATA/n/d"));
    assert!(notices.handle_shed("spBv1.0/g/NDATA/other"));
    notices.handle_kept("spBv1.0/g/DDATA/n/d");
    assert!(notices.handle_shed("spBv1.0/g/NDATA/n"));
    assert!(!notices.handle_shed("spBv1.0/g/NDATA/other"));
}

#[test]
fn no_topic_is_silenced_by_another() {
    let mut decimator = Decimator::default();
    let mut kept = [0; 5_000];
    for topic in (0..8).flat_map(|_| 0..kept.len()).collect::<Vec<_>>() {
        kept[topic] += u32::from(decimator.keeps(&format!("sdm/pump/p{topic}"), 2));
    }
    assert_eq!(kept, [4; 5_000]);
}

use Priority::{Critical, Low, Normal};

use super::*;

const TICK: f64 = 0.25;

/// Streams as queues of work, in seconds of one core.
struct Plant {
    shedder: Shedder,
    limits: LoadLimits,
    queues: [f64; 3],
    paces: Vec<Pace>,
    cpu: f64,
}

impl Plant {
    fn new(cpu: Option<f64>) -> Self {
        let limits = LoadLimits { cpu, ..LoadLimits::default() };
        Self {
            shedder: Shedder::default(),
            limits,
            queues: [0.0; 3],
            paces: vec![Pace::default(); 3],
            cpu: 0.0,
        }
    }

    /// The low, normal and critical stream need these parts of the one core. Gives the mean CPU.
    fn run(&mut self, seconds: u32, needs: [f64; 3]) -> f64 {
        let ticks = (f64::from(seconds) / TICK) as u32;
        let mut total = 0.0;
        for _ in 0..ticks {
            let wanted: [f64; 3] = std::array::from_fn(|index| {
                self.queues[index] += needs[index] * TICK;
                self.queues[index].min(self.paces[index].duty * TICK)
            });
            let squeeze = (TICK / wanted.iter().sum::<f64>()).min(1.0);
            self.queues.iter_mut().zip(wanted).for_each(|(queue, work)| *queue -= work * squeeze);
            self.cpu = wanted.iter().sum::<f64>() * squeeze / TICK;
            total += self.cpu;
            let load = |index: usize| StreamLoad {
                priority: [Low, Normal, Critical][index],
                lag: (self.queues[index] / needs[index] * SECOND as f64) as i64,
                fill: 0.0,
            };
            self.paces = self.shedder.handle_load(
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
    let mut plant = Plant::new(Some(0.3));
    plant.run(5, [0.7, 0.1, 0.1]);
    let cpu = plant.run(60, [0.7, 0.1, 0.1]);
    assert!((0.27..=0.31).contains(&cpu), "{cpu}");
    assert!(plant.queues[0] > 30.0 && plant.queues[1] < 0.1 && plant.queues[2] < 0.1, "{:?}", plant.queues);
    let cpu = plant.run(200, [0.02, 0.02, 0.02]);
    assert!(cpu <= 0.31 && plant.queues[0] < 0.1, "{cpu} {:?}", plant.queues);
    assert_eq!(plant.paces, [Pace::default(); 3]);
}

#[test]
fn normal_streams_give_way_next_and_critical_ones_never() {
    let mut plant = Plant::new(Some(0.3));
    plant.run(60, [0.2, 0.3, 0.4]);
    assert_eq!(plant.paces.iter().map(|pace| pace.duty).collect::<Vec<_>>(), [LEAST_DUTY, LEAST_DUTY, 1.0]);
    assert!(plant.queues[2] < 0.01);
}

#[test]
fn with_no_cpu_limit_a_critical_stream_is_kept_within_the_lag() {
    let mut plant = Plant::new(None);
    for _ in 0..120 {
        plant.run(1, [1.5, 0.9, 0.6]);
        assert!(plant.queues[2] / 0.6 < 10.0, "{:?}", plant.queues);
    }
}

#[test]
fn short_memory_makes_slices_small_until_well_below_the_limit() {
    let (mut shedder, limits) =
        (Shedder::default(), LoadLimits { memory: Some(100 << 20), ..LoadLimits::default() });
    let mut pace = |megabytes: u64, fill| {
        let usage = Usage { cpu: 0.0, memory: megabytes << 20 };
        shedder.handle_load(limits, usage, &[StreamLoad { priority: Low, lag: 0, fill }])[0]
    };
    assert_eq!([80, 90, 80, 70].map(|megabytes| pace(megabytes, 0.0).lean), [false, true, true, false]);
    assert!(pace(120, 0.5).duty < 1.0 && pace(120, 0.5).largest_slice == SMALLEST_SLICE);
    assert_eq!(pace(120, 0.95).duty, 1.0);
}

#[test]
fn the_sieve_keeps_every_kth_message_of_each_topic() {
    assert_eq!([0.0, 0.74, 0.76, 0.78, 0.81, 1.5].map(Sieve::mesh), [1, 1, 2, 4, 8, 2_048]);
    let mut sieve = Sieve::default();
    let topics = ["a", "b", "spBv1.0/g/NBIRTH/n", "spBv1.0/g/NDATA/n"];
    let kept: Vec<_> = (0..40).flat_map(|_| topics).filter(|topic| sieve.keeps(topic, 4)).collect();
    assert_eq!(topics.map(|topic| kept.iter().filter(|other| **other == topic).count()), [10, 10, 40, 10]);
}

#[test]
fn no_topic_is_silenced_by_another() {
    let (mut sieve, mut kept) = (Sieve::default(), [0; 5_000]);
    for topic in (0..8).flat_map(|_| 0..kept.len()).collect::<Vec<_>>() {
        kept[topic] += u32::from(sieve.keeps(&format!("sdm/pump/p{topic}"), 2));
    }
    assert_eq!(kept, [4; 5_000]);
}

//! Sends the messages of a simulated node, which renumbers its aliases at every birth, over a link that loses,
//! withholds and redelivers them, to a decoder that restarts. No value may land under another measure or count
//! twice, and none may be left out while the decoder has missed nothing.

use std::collections::BTreeSet;

use fastrand::Rng;
use weir_relay::Value;

use super::compression::{bodies, wrapped};
use super::*;

const MEASURES: u64 = 4;
const NODE: usize = 0;
const DEVICE: usize = 1;

/// A value is unique, and its remainder by [`MEASURES`] is the number of its measure.
#[derive(Clone, Copy)]
struct Sample {
    time: u64,
    value: u64,
}

struct Sent {
    topic: &'static str,
    payload: Vec<u8>,
    /// `None` for the node's death.
    seq: Option<u8>,
    values: Vec<u64>,
}

struct Node {
    random: Rng,
    now: u64,
    seq: u8,
    connection: u64,
    samples_taken: u64,
    /// For the node and then its device, the alias and the current sample of each measure.
    aliases: [Vec<u64>; 2],
    current: [Vec<Sample>; 2],
}

impl Node {
    fn new(seed: u64) -> Self {
        let mut node = Self {
            random: Rng::with_seed(seed),
            now: millis(60),
            seq: 0,
            connection: 0,
            samples_taken: 0,
            aliases: [(); 2].map(|()| (0..MEASURES).collect()),
            current: Default::default(),
        };
        node.current = [(); 2].map(|()| (0..MEASURES).map(|measure| node.take_sample(measure)).collect());
        node
    }

    fn take_sample(&mut self, measure: u64) -> Sample {
        self.samples_taken += 1;
        Sample { time: self.now, value: self.samples_taken * MEASURES + measure }
    }

    fn message(&mut self, topic: &'static str, metrics: Vec<u8>, values: Vec<u64>) -> Sent {
        self.now += self.random.u64(1..50);
        self.seq = self.seq.wrapping_add(1);
        let mut payload = [number(1, self.now), metrics, number(3, self.seq.into())].concat();
        if self.random.u8(..40) == 0 {
            payload = wrapped(None, &bodies(&payload)[self.random.usize(..3)]);
        }
        Sent { topic, payload, seq: Some(self.seq), values }
    }

    fn birth(&mut self, source: usize) -> Sent {
        self.random.shuffle(&mut self.aliases[source]);
        let mut metrics = Vec::new();
        if source == NODE {
            metrics = bd_seq(self.connection);
            self.seq = u8::MAX;
        }
        for (measure, (sample, &alias)) in self.current[source].iter().zip(&self.aliases[source]).enumerate()
        {
            let name = bytes(NAME, measure.to_string());
            metrics.extend(metric(&[
                name,
                number(ALIAS, alias),
                number(TIME, sample.time),
                double(sample.value as f64),
            ]));
        }
        let values = self.current[source].iter().map(|sample| sample.value).collect();
        self.message(["NBIRTH/n", "DBIRTH/n/d"][source], metrics, values)
    }

    fn data(&mut self) -> Sent {
        let source = self.random.usize(..2);
        let measure = self.random.usize(..MEASURES as usize);
        let mut sample = self.take_sample(measure as u64);
        let is_historical = self.random.u8(..8) == 0;
        if is_historical {
            sample.time = self.current[source][measure].time - self.random.u64(1..9_000);
        } else {
            self.current[source][measure] = sample;
        }
        let alias = number(ALIAS, self.aliases[source][measure]);
        let metrics = metric(&[alias, number(TIME, sample.time), double(sample.value as f64)]);
        self.message(["NDATA/n", "DDATA/n/d"][source], metrics, vec![sample.value])
    }

    /// Returns the messages of the next thing that happens.
    fn step(&mut self) -> Vec<Sent> {
        match self.random.u8(..30) {
            0 => vec![self.birth(NODE), self.birth(DEVICE)],
            1 => vec![self.message("DDEATH/n/d", Vec::new(), Vec::new()), self.birth(DEVICE)],
            2 => {
                let will = Sent {
                    topic: "NDEATH/n",
                    payload: bd_seq(self.connection),
                    seq: None,
                    values: Vec::new(),
                };
                self.connection += 1;
                let mut messages = vec![self.birth(NODE), self.birth(DEVICE)];
                messages.insert(self.random.usize(..=2), will);
                messages
            }
            _ => vec![self.data()],
        }
    }
}

/// The link and the decoder, with what a perfect observer knows of them.
struct Receiver {
    random: Rng,
    decoder: BuiltIn,
    counted: BTreeSet<u64>,
    /// The latest messages, which may be delivered again.
    unacknowledged: Vec<Sent>,
    /// The number of the last message that was delivered, or `None` if one has been withheld since.
    last_seq: Option<u8>,
    /// Whether a message has been lost since that one.
    has_lost: bool,
    /// Whether every birth and death has been delivered, and nothing lost, since the node's last birth.
    is_in_step: bool,
}

impl Receiver {
    fn handle(&mut self, sent: Sent) {
        // No host can notice a loss after which the numbers happen to fit, so such a loss is made longer.
        let would_fit = sent.seq.zip(self.last_seq).is_some_and(|(seq, last)| seq == last.wrapping_add(1));
        if (self.has_lost && would_fit) || (self.last_seq.is_some() && self.random.u8(..25) == 0) {
            self.has_lost = true;
            self.is_in_step = false;
        } else if !self.has_lost && self.random.u8(..25) == 0 {
            self.decode(sent.topic, &[]);
            self.last_seq = None;
            self.is_in_step &= sent.topic.contains("DATA");
            self.unacknowledged.clear();
        } else {
            self.deliver(sent);
        }
    }

    fn deliver(&mut self, sent: Sent) {
        self.decode(sent.topic, &sent.payload);
        self.is_in_step |= sent.topic == "NBIRTH/n";
        if self.is_in_step || sent.topic.contains("BIRTH") {
            assert!(sent.values.iter().all(|value| self.counted.contains(value)), "a value was left out");
        }
        if sent.seq.is_some() {
            self.last_seq = sent.seq;
            self.has_lost = false;
        }
        self.unacknowledged.push(sent);
        if self.unacknowledged.len() > self.random.usize(..20) {
            let messages = std::mem::take(&mut self.unacknowledged);
            if self.random.u8(..4) == 0 {
                messages.iter().for_each(|sent| self.decode(sent.topic, &sent.payload));
            }
        }
    }

    fn decode(&mut self, topic: &str, payload: &[u8]) {
        if self.random.u8(..10) == 0 {
            self.decoder = BuiltIn::open(&policy("#", ""), &self.decoder.state()).unwrap();
        }
        let (outcome, out) = send(&mut self.decoder, &format!("spBv1.0/g/{topic}"), payload, NOW);
        for (name, value) in out.rows().filter(|_| outcome.is_ok()).flat_map(|row| row.fields()) {
            let Value::Number(number) = value else { panic!("{value:?}") };
            let value: u64 = number.to_string().parse().unwrap();
            assert_eq!(name, (value % MEASURES).to_string(), "{value} is under another measure");
            assert!(self.counted.insert(value), "{value} counts twice");
        }
    }
}

#[test]
fn no_value_is_misplaced_repeated_or_needlessly_lost() {
    let (mut taken, mut counted) = (0, 0);
    for seed in 0..100 {
        println!("seed {seed}");
        let mut node = Node::new(seed);
        let mut receiver = Receiver {
            random: Rng::with_seed(!seed),
            decoder: decoder("#", ""),
            counted: BTreeSet::new(),
            unacknowledged: Vec::new(),
            last_seq: None,
            has_lost: false,
            is_in_step: false,
        };
        for _ in 0..400 {
            node.step().into_iter().for_each(|sent| receiver.handle(sent));
        }
        taken += node.samples_taken;
        counted += receiver.counted.len() as u64;
    }
    assert!(counted > taken / 2 && counted < taken, "{counted} of {taken}");
}

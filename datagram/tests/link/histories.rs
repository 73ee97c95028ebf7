//! Seeded histories with every fault at once.

use weir_datagram::{Channel, ClientEnd, Delivery, ServerEvent, SessionEnd};

use crate::network::{HOUR, MILLISECOND, MINUTE, Network, Path, SECOND, config, pattern, stream};

/// What the hosts have sent in the present session.
#[derive(Default)]
struct Expected {
    ordinary: Vec<(Channel, Vec<u8>)>,
    urgent: Vec<(Channel, Vec<u8>)>,
    orders: Vec<Vec<u8>>,
}

impl Expected {
    /// Checks that what has arrived is the start of what was sent, and returns whether it is all of it.
    fn check(&self, network: &Network) -> bool {
        let (urgent, ordinary): (Vec<_>, Vec<_>) =
            network.at_central.iter().cloned().partition(|(channel, _)| *channel == stream("alarm"));
        assert!(self.urgent.starts_with(&urgent) && self.ordinary.starts_with(&ordinary));
        assert!(self.orders.starts_with(&network.at_gateway));
        self.is_complete(network)
    }

    fn is_complete(&self, network: &Network) -> bool {
        network.at_central.len() == self.ordinary.len() + self.urgent.len()
            && network.at_gateway.len() == self.orders.len()
    }
}

fn faulty_network(seed: u64) -> Network {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut config = config();
    config.datagram_bytes = random.choice([256, 257, 508, 1_200, 1_452]).unwrap();
    let delay = random.choice([MILLISECOND / 2, 50 * MILLISECOND, SECOND, 15 * SECOND]).unwrap();
    let path = Path {
        delay,
        jitter: random.choice([0, delay / 2, 3 * delay]).unwrap().min(10 * SECOND),
        loss: random.choice([0.0, 0.05, 0.2, 0.2]).unwrap(),
        doubling: random.choice([0.0, 0.1]).unwrap(),
        bits_per_second: random.choice([None, Some(2_000), Some(100_000)]).unwrap(),
        ..Path::default()
    };
    let mut network = Network::new(config, path);
    network.random = random;
    network
}

fn message(random: &mut fastrand::Rng) -> Vec<u8> {
    let longest = random.choice([0, 40, 40, 300, 300, 3_000, 30_000]).unwrap();
    pattern(random.u64(..), random.usize(..=longest))
}

/// Opens a new session, as a host does after a restart or an end.
fn reconnect(network: &mut Network) {
    loop {
        let earlier = network.session;
        network.restart_client();
        let events = network.events.len();
        let is_open = |network: &Network| {
            network.client.is_connected() && network.session.is_some() && network.session != earlier
        };
        network.run_until(HOUR, |network| {
            network.end.is_some() || (network.events.len() > events && is_open(network))
        });
        // The proof of an earlier client may have been on its way, so the new one is given time to replace it.
        network.run(20 * MINUTE);
        if network.end.is_none() {
            network.at_central.clear();
            network.at_gateway.clear();
            return;
        }
    }
}

/// Sends either end an earlier datagram from anywhere, as it was or damaged.
fn inject(network: &mut Network) {
    let mut sent = network.log[network.random.usize(..network.log.len())].clone();
    let index = network.random.usize(..sent.bytes.len());
    match network.random.u8(..3) {
        0 => sent.bytes[index] ^= 1 << network.random.u8(..8),
        1 => sent.bytes.truncate(index),
        _ => {}
    }
    if sent.is_up == (network.random.u8(..8) > 0) {
        network.server.handle_datagram(network.now, ([198, 51, 100, 1], 9).into(), &sent.bytes);
    } else {
        network.client.handle_datagram(network.now, &sent.bytes);
    }
}

/// Returns how often the client gave up although central was there.
fn run_history(seed: u64) -> u32 {
    let mut network = faulty_network(seed);
    let mut expected = Expected::default();
    let mut given_up = 0;
    reconnect(&mut network);
    for _ in 0..120 {
        let mut restarts = false;
        match network.random.u8(..100) {
            0..40 => {
                let number = network.random.u8(..5);
                let channel = if number == 0 { Channel::Status } else { stream(&number.to_string()) };
                let message = message(&mut network.random);
                let delivery = if network.random.bool() { Delivery::Lazy } else { Delivery::Normal };
                network.client.send(&channel, message.clone(), delivery).unwrap();
                expected.ordinary.push((channel, message));
            }
            40..45 => {
                let message = message(&mut network.random);
                network.client.send(&stream("alarm"), message.clone(), Delivery::Urgent).unwrap();
                expected.urgent.push((stream("alarm"), message));
            }
            45..60 => {
                let message = message(&mut network.random);
                network.server.send(network.session.unwrap(), message.clone()).unwrap();
                expected.orders.push(message);
            }
            60..67 => network.change_address(),
            67..80 => inject(&mut network),
            80 => restarts = true,
            81 => {
                network.restart_server();
                network.run_until(2 * HOUR, |network| network.end.is_some());
                restarts = true;
            }
            _ => {}
        }
        let longest = network.random.choice([0, 0, 10 * MILLISECOND, SECOND, MINUTE, 2 * HOUR]).unwrap();
        let pause = network.random.i64(0..=longest);
        network.run(pause);
        if restarts || network.end.is_some() {
            assert!(
                restarts || matches!(network.end, Some(ClientEnd::Lost | ClientEnd::Stalled)),
                "{:?}",
                network.end
            );
            given_up += u32::from(!restarts);
            std::mem::take(&mut expected).check(&network);
            reconnect(&mut network);
        }
    }

    network.run_until(24 * HOUR, |network| network.end.is_some() || expected.is_complete(network));
    if !expected.check(&network) {
        return given_up + 1;
    }
    network.client.close();
    network.run_until(2 * HOUR, |network| network.end.is_some());
    assert!(matches!(network.end, Some(ClientEnd::Closed { .. })));
    let reasons = network.events.iter().filter_map(|event| match event {
        ServerEvent::Ended { reason, .. } => Some(*reason),
        _ => None,
    });
    let reasons: Vec<_> = reasons.collect();
    assert!(!reasons.contains(&SessionEnd::Violation));
    given_up + u32::from(reasons.last() != Some(&SessionEnd::Closed))
}

#[test]
fn messages_arrive_once_and_in_order_whatever_happens() {
    let count = std::env::var("WEIR_HISTORIES").map_or(100, |count| count.parse().unwrap());
    let mut given_up = 0;
    for seed in 0..count {
        println!("seed {seed}");
        given_up += u64::from(run_history(seed));
    }
    println!("gave up {given_up} times");
    assert!(given_up <= count / 50);
}

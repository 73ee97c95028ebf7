//! A backlog on lossy, slow and narrow links. `--nocapture` prints the figures.

use weir_datagram::{Delivery, Time};

use crate::network::{HOUR, MILLISECOND, Network, Path, SECOND, config};

struct Transfer {
    bytes_per_second: f64,
    /// All IP bytes in both directions, for each byte of the message.
    cost: f64,
    resent: u64,
}

/// Sends one message, which is long enough to even out the luck of the seed.
fn transfer(path: Path, is_up: bool) -> Transfer {
    let length = 3_000_000;
    let mut network = Network::new(config(), Path { loss: 0.0, ..path }).settled();
    (network.up.loss, network.down.loss) = (path.loss, path.loss);
    if is_up {
        network.send("a", length, Delivery::Normal);
    } else {
        network.order(length);
    }
    let time =
        network.run_until(100 * HOUR, |network| network.at_central.len() + network.at_gateway.len() == 1);
    let bytes: usize = network.log.iter().map(|sent| sent.bytes.len() + 28).sum();
    let transfer = Transfer {
        bytes_per_second: length as f64 * SECOND as f64 / time as f64,
        cost: bytes as f64 / length as f64,
        resent: network.client.traffic().resent_datagrams + network.server.traffic().resent_datagrams,
    };
    println!(
        "{} ms, {:?} bit/s, loss {}, up {is_up}: {:.0} bytes/s, cost {:.3}, {} resent",
        2 * path.delay / MILLISECOND,
        path.bits_per_second,
        path.loss,
        transfer.bytes_per_second,
        transfer.cost,
        transfer.resent,
    );
    transfer
}

#[test]
fn nothing_is_sent_again_without_loss_and_a_slow_link_is_kept_full() {
    let links: [(Time, i64); 6] =
        [(1, 10_000_000), (100, 1_000_000), (600, 64_000), (1, 1_000), (2_000, 1_000), (30_000, 1_000)];
    for (milliseconds, rate) in links {
        for is_up in [true, false] {
            let path =
                Path { bits_per_second: Some(rate), ..Path::with_round_trip(milliseconds * MILLISECOND) };
            let transfer = transfer(path, is_up);
            assert_eq!(transfer.resent, 0);
            assert!(transfer.cost < 1.1 && transfer.bytes_per_second > 0.7 * rate as f64 / 8.0);
        }
    }
}

#[test]
fn a_fifth_lost_each_way_leaves_a_useful_rate() {
    for (milliseconds, rate, least) in
        [(1, None, 50_000.0), (100, None, 10_000.0), (600, None, 2_000.0), (30_000, Some(1_000), 40.0)]
    {
        for is_up in [true, false] {
            let path = Path {
                loss: 0.2,
                bits_per_second: rate,
                ..Path::with_round_trip(milliseconds * MILLISECOND)
            };
            let transfer = transfer(path, is_up);
            assert!(transfer.cost < 1.5 && transfer.bytes_per_second > least);
        }
    }
}

#[test]
fn the_window_backs_off_when_a_short_queue_overflows() {
    // These queues hold 10, 2 and 1 datagrams.
    for (rate, milliseconds, max_cost) in [(1_000_000, 100, 1.12), (1_000_000, 20, 1.2), (64_000, 200, 1.4)] {
        let path = Path {
            bits_per_second: Some(rate),
            max_queue: Some(milliseconds * MILLISECOND),
            ..Path::with_round_trip(100 * MILLISECOND)
        };
        let transfer = transfer(path, true);
        assert!(
            transfer.resent > 0
                && transfer.cost < max_cost
                && transfer.bytes_per_second > 0.7 * rate as f64 / 8.0
        );
    }
}

#[test]
fn a_backlog_is_paced() {
    let mut network = Network::connected();
    network.send("a", 1_000_000, Delivery::Lazy);
    network.run_until(HOUR, |network| !network.at_central.is_empty());
    let times: Vec<_> = network.log.iter().filter(|sent| sent.is_up).map(|sent| sent.at).collect();
    assert!(times.chunk_by(|left, right| left == right).all(|burst| burst.len() <= 5));
}

#[test]
fn a_known_round_trip_of_30_seconds_repeats_no_handshake_and_no_check_in() {
    let path = Path { bits_per_second: Some(1_000), ..Path::with_round_trip(30 * SECOND) };
    let mut network = Network::new(config(), path).settled();
    network.config.round_trip = network.client.round_trip();
    network.restart_client();
    network.run(3 * HOUR);
    assert_eq!(network.take_sizes(), [103, -52, 23, -23, 23, -23, 23, -23]);
}

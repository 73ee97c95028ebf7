//! The moving parts of `make bench`.
//!
//! - `load publish PORT MESSAGES [RATE [DEVICES]]`: 100-byte JSON from 1,000 devices, or as many as given,
//!   at QoS 1, with a window of 100. At a rate, each message is a write of its own.
//! - `load subscribe PORT FILTER MESSAGES`: ends when that many have come.
//! - `load module`: the relay in wasmtime beside the same code run natively.

#[path = "../src/commands/eval/fleet.rs"]
mod fleet;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fleet::{DEVICES, Fleet, POLICY};
use weir_cdm::time::SECOND;
use weir_gateway::host;
use weir_mqtt::link::{Dialer, Received};
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

const WINDOW: usize = 100;

struct Counting;
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[expect(unsafe_code, reason = "an allocator is an unsafe trait; this one only counts and passes on")]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn dialer(port: &str, id: &str) -> Result<Dialer> {
    Ok(Dialer::new(
        format!("mqtt://127.0.0.1:{port}").parse().map_err(anyhow::Error::msg)?,
        id.into(),
        None,
        Path::new(""),
    )?)
}

async fn publish(port: &str, messages: usize, rate: Option<f64>, devices: usize) -> Result<()> {
    let (mut link, mut fleet) = (dialer(port, "publisher")?.connect().await?, Fleet::new(devices));
    let (began, mut sent, mut confirmed) = (Instant::now(), 0, 0);
    while confirmed < messages {
        while sent < messages && sent - confirmed < WINDOW {
            link.publish_confirmed(&fleet.message(weir_service::now()));
            sent += 1;
            if let Some(rate) = rate {
                link.flush().await?;
                std::thread::sleep(
                    Duration::from_secs_f64(sent as f64 / rate).saturating_sub(began.elapsed()),
                );
            }
        }
        confirmed += link.receive().await?.len();
    }
    link.close().await;
    Ok(())
}

async fn subscribe(port: &str, filter: &str, messages: usize) -> Result<()> {
    let mut dialer = dialer(port, "subscriber")?;
    (dialer.durable, dialer.filters) = (true, vec![filter.into()]);
    let (mut link, mut seen) = (dialer.connect().await?, 0);
    println!("subscribed");
    while seen < messages {
        for (_, receipt) in link.receive().await?.into_iter().filter_map(Received::into_message) {
            link.acknowledge(receipt);
            seen += 1;
        }
    }
    link.close().await;
    Ok(())
}

/// The two take turns, slice by slice, so that the machine's moods touch both alike.
fn module() -> Result<()> {
    const SLICES: i64 = 12;
    const SECONDS: i64 = 60;
    let mut wasm =
        weir_gateway::simulation::compiler()?.built_in().open(host::Limits::default(), POLICY, &[], 1)?;
    let mut native = Relay::<BuiltIn>::open(POLICY, &[], 1).map_err(anyhow::Error::msg)?;
    native.allow_frame_version(host::FRAME_VERSION);
    let (mut fleet, mut times, mut allocations) = (Fleet::new(DEVICES), [Duration::ZERO; 2], 0);
    for slice in 0..SLICES {
        let watermark = (30_000_000 + slice + 1) * SECONDS * SECOND;
        let seconds = (1..=SECONDS).rev().map(|back| watermark - back * SECOND);
        let sent: Vec<_> = seconds
            .flat_map(|time| std::iter::repeat_n(time, DEVICES))
            .map(|time| (time, fleet.message(time)))
            .collect();
        let (run, length, last, periodic) = (1, sent.len() as u64 + 1, false, true);
        let start = slice as u64 * length;

        let (began, before) = (Instant::now(), ALLOCATIONS.load(Relaxed));
        native.push(sent.iter().map(|(arrival, sent)| Message {
            topic: &sent.topic,
            payload: &sent.payload,
            arrival: *arrival,
            retain: false,
        }));
        allocations = ALLOCATIONS.load(Relaxed) - before;
        let expected = native
            .cut(&CutRequest {
                run,
                start,
                length,
                last,
                watermark,
                periodic,
                rejected: 0,
                quarantined: 0,
                shed: 0,
            })
            .context("a frame")?;
        times[0] += began.elapsed();

        let began = Instant::now();
        for batch in sent.chunks(512) {
            wasm.push(
                &batch
                    .iter()
                    .map(|(arrival, sent)| host::Message {
                        topic: &sent.topic,
                        payload: &sent.payload,
                        arrival: *arrival,
                        retain: false,
                    })
                    .collect::<Vec<_>>(),
            )?;
        }
        let made = wasm
            .cut(host::CutRequest {
                run,
                start,
                length,
                last,
                watermark,
                periodic,
                rejected: 0,
                quarantined: 0,
                shed: 0,
            })?
            .context("a frame")?;
        times[1] += began.elapsed();
        ensure!(made.frame == expected.frame, "the two made different frames");
    }
    let messages = SECONDS as f64 * DEVICES as f64;
    let [native, wasm] = times.map(|time| time.as_secs_f64() * 1e6 / messages / SLICES as f64);
    println!("native {native:.1} us a message, wasmtime {wasm:.1} us: {:.2}x", wasm / native);
    println!("{allocations} allocations in taking {messages} messages of known series");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["publish", port, messages] => publish(port, messages.parse()?, None, DEVICES).await,
        ["publish", port, messages, rate] => {
            publish(port, messages.parse()?, Some(rate.parse()?), DEVICES).await
        }
        ["publish", port, messages, rate, devices] => {
            publish(port, messages.parse()?, Some(rate.parse()?), devices.parse()?).await
        }
        ["subscribe", port, filter, messages] => subscribe(port, filter, messages.parse()?).await,
        ["module"] => module(),
        _ => bail!("see the top of cli/examples/load.rs"),
    }
}

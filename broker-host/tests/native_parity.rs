//! The built-in module, run in wasmtime, has to give the same bytes as the same code run natively.

use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MILLISECOND, SECOND, Time, rfc3339};
use weir_gateway::host::{self, Host, Limits};
use weir_gateway::modules::Compiler;
use weir_relay::payload::BuiltIn;
use weir_relay::{CutRequest, Message, Relay};

const START: Time = 1_780_000_000 * SECOND;

/// Returns the next value of a random walk as JSON, or now and then a number that is hard to encode.
fn number(random: &mut fastrand::Rng, walk: &mut f64) -> String {
    *walk += random.f64() * 4.0 - 2.0;
    match random.u8(..24) {
        0 => "0".into(),
        1 => random.i64(..).to_string(),
        2 => Decimal::from_f64(f64::from_bits(random.u64(..)))
            .map_or("NaN".into(), |number| number.to_string()),
        3..=6 => walk.to_string(),
        _ => format!("{walk:.2}"),
    }
}

#[test]
fn frames_and_states_are_the_same_bytes() {
    let host = Host::new(Some(weir_testkit::compiled_modules())).unwrap();
    let compiler = Compiler::new(host).unwrap();
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (detail, encoding) = (
            ["bounded", "exact", "raw", "bounded"][seed as usize % 4],
            ["packed", "packed", "plain"][seed as usize % 3],
        );
        let share = [0.00001, 10.0, 25.0, 50.0, 0.00001][seed as usize % 5];
        let policy = format!(
            "name = 's'\ntopic = 's/{{d}}'\nperiod = '10s'\ndetail = '{detail}'\nencoding = '{encoding}'\ntolerance = {{ a = 1.5, b = '2%' }}\nthresholds.a = [0]\ncounters.n = {{}}\nresolution = '{share}%'"
        );
        let mut native = Relay::<BuiltIn>::open(&policy, &[], 9).unwrap();
        native.allow_frame_version(host::FRAME_VERSION);
        let mut wasm = compiler.built_in().open(Limits::default(), &policy, &[], 9).unwrap();
        let (mut walk, mut start) = (0.0, 0);
        for cut in 1..=4 {
            let arrival = START + cut * 10 * SECOND;
            let rows: Vec<_> = (0..random.usize(..300))
                .map(|row| {
                    let time = rfc3339(arrival - random.i64(-2_000..14_000) / 50 * 50 * MILLISECOND);
                    let [a, b, c] = [(); 3].map(|()| number(&mut random, &mut walk));
                    let payload = format!(
                        r#"{{"time":"{time}","a":{a},"b":{b},"c":{c},"n":{},"on":{},"mode":"m{}"}}"#,
                        row % 100,
                        walk > 0.0,
                        row / 40
                    );
                    (format!("s/{}", random.u8(..3)), payload)
                })
                .collect();
            let progress = native.push(rows.iter().map(|(topic, payload)| Message {
                topic,
                payload: payload.as_bytes(),
                arrival,
                retain: false,
            }));
            let messages: Vec<_> = rows
                .iter()
                .map(|(topic, payload)| host::Message {
                    topic,
                    payload: payload.as_bytes(),
                    arrival,
                    retain: false,
                })
                .collect();
            assert_eq!(
                (progress.taken as usize, wasm.push(&messages).unwrap().earliest),
                (rows.len(), progress.earliest)
            );

            let (run, length, last, periodic, watermark) =
                (9, rows.len() as u64 + 1, cut == 4, cut < 4, arrival);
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
                .unwrap();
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
                })
                .unwrap()
                .unwrap();
            let state = expected.state.as_deref().unwrap();
            assert_eq!(wasm.inherit(state, 10).unwrap(), native.inherit(state, 10), "seed {seed}");
            assert_eq!((made.frame, made.state), (expected.frame, expected.state), "seed {seed}");
            start += length;
        }
    }
}

//! An input as a stream's life: messages, cuts and restarts.
//!
//! The first section is two bytes that choose the policy, and then the carried state. Each later
//! section is a byte of flags, a topic, a newline and a payload.

use std::borrow::Cow;

use weir_cdm::policy::Policy;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_relay::Message;

use crate::rig::Rig;
use crate::samples::{self, Sample};
use crate::{NOW, SEPARATOR, sections};

/// How far the clock moves before a message, by the low bits of its flags.
const STEPS: [i64; 8] = [0, 1, MILLISECOND, SECOND, 25 * SECOND, -MINUTE, HOUR, 40 * DAY];
const RETAIN: u8 = 8;
const CUT: u8 = 16;
const PERIODIC: u8 = 32;
const RESTART: u8 = 64;
const NEW_GENERATION: u8 = 128;

const MERGING: [&str; 8] = [
    "encoding = 'plain'",
    "tolerance = { '*' = 0.5 }\nthresholds = { '*' = [0, 10] }",
    "tolerance = { '*' = '2% or 0.1' }\ndetail = 'exact'\nencoding = 'plain'",
    "tolerance = { '*' = '5%' }\nheartbeat = '1d'\nencoding = 'plain'",
    "counters = { '*' = { rollover = 65536 } }\nencoding = 'plain'",
    "detail = 'totals'\nresolution = { '*' = 0.01 }\nmax_series = 3\nencoding = 'plain'",
    "detail = 'raw'\nrepeat_window = '5m'\nmax_gap = '10s'\nencoding = 'plain'",
    "counters = { '*' = {} }\ntolerance = { '*' = 1 }\nheartbeat = '1d'",
];

/// The samples whose policies an input chooses from.
pub struct Scripts(Vec<Sample>);

impl Scripts {
    pub fn new(samples: Vec<Sample>) -> Self {
        Self(samples)
    }

    pub fn of(wanted: impl Fn(&Sample) -> bool) -> Self {
        Self(samples::payloads().into_iter().filter(wanted).collect())
    }

    /// Gives the state at the end, unless the policy or the state at the start was refused.
    pub fn play(&self, input: &[u8]) -> Option<Vec<u8>> {
        self.play_with(input, |payload| payload.into())
    }

    /// As [`Scripts::play`], but sends what `encode` makes of each payload.
    pub fn play_with(&self, input: &[u8], encode: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> Option<Vec<u8>> {
        let mut sections = sections(input);
        let (&[mapping, merging], state) = sections.next()?.split_first_chunk()?;
        let own = &self.0[usize::from(mapping) % self.0.len()].policy;
        let merged = format!("{}\n{own}", MERGING[usize::from(merging) % MERGING.len()]);
        // A policy may have a key of its own that the choice repeats, and a verbatim one refuses most choices.
        let policy = if Policy::from_toml(&merged).is_ok() { &merged } else { own };
        let mut rig = Rig::open(policy, state, if merging & NEW_GENERATION == 0 { 1 } else { 2 })?;
        let mut now = NOW;
        for (&flags, rest) in sections.filter_map(<[u8]>::split_first) {
            let mut parts = rest.splitn(2, |&byte| byte == b'\n');
            let topic = String::from_utf8_lossy(parts.next()?);
            let payload = &encode(parts.next().unwrap_or_default());
            now = now.saturating_add(STEPS[usize::from(flags) % STEPS.len()]);
            rig.push(Message { topic: &topic, payload, arrival: now, retain: flags & RETAIN != 0 });
            if flags & CUT != 0 && rig.cut(now, flags & PERIODIC != 0) && flags & RESTART != 0 {
                rig.restart(flags & NEW_GENERATION != 0);
            }
        }
        rig.cut(now, false);
        rig.restart(false);
        Some(rig.state)
    }

    /// Each message twice, and with those that come before it if there are few.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = Vec::new();
        for (mapping, sample) in self.0.iter().enumerate() {
            let whole = Some(&sample.messages[..]).filter(|messages| messages.len() <= 6);
            for messages in sample.messages.chunks(1).chain(whole) {
                let mut seed = vec![mapping as u8, (seeds.len() % MERGING.len()) as u8];
                for flags in [3, 4 | CUT | PERIODIC | RESTART] {
                    for (topic, payload) in messages {
                        seed.extend([&SEPARATOR[..], &[flags], topic.as_bytes(), b"\n", payload].concat());
                    }
                }
                seeds.push(seed);
            }
        }
        seeds
    }

    /// The seeds again, each starting from the state in which it ended.
    pub fn seeds_with_state(&self) -> Vec<Vec<u8>> {
        let resumed = |seed: Vec<u8>| Some([&seed[..2], &self.play(&seed)?, &seed[2..]].concat());
        self.seeds().into_iter().filter_map(resumed).collect()
    }
}

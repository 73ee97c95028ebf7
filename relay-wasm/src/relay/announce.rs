//! Keeps a copy of the catalogue as the server, central, has it, and works out the entries that each frame
//! (a message of merged readings) adds to it.
//!
//! The catalogue says which device, measure or series (one measure of one device) each id in a frame stands
//! for. It also holds each measure's rule (its tolerance, thresholds and known texts) and hints, such as a
//! series' usual value, against which frames are compressed. A generation is one numbering of it, begun from
//! empty or with the entries of the one before. The registry is the relay's own list of the same things, and outlasts
//! generations.

use serde_bytes::ByteBuf;
use weir_cdm::frame::{self, Additions, Catalogue, Entry, Envelope, FrameError, MeasureHint, PeriodHint};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};

use super::hints::HintLearner;
use super::registry::{Measure, Registry};

/// This many entries of the largest size still fit in one catalogue message.
const ENTRIES_PER_MESSAGE: usize = 400;

/// The catalogue of the current generation. An id in it is called a wire id, to tell it from the registry's.
pub(super) struct SentCatalogue {
    pub generation: u32,
    pub catalogue: Catalogue,
    /// The catalogue as it is saved across restarts: one or more encoded messages for each frame's additions.
    pub messages: Vec<ByteBuf>,
}

impl SentCatalogue {
    /// Rebuilds the catalogue from the messages in a carried state.
    pub fn restore(generation: u32, messages: Vec<ByteBuf>) -> Result<Self, FrameError> {
        let mut catalogue = Catalogue::default();
        for message in &messages {
            if let Envelope::Catalogue { additions, .. } = frame::open(message)? {
                catalogue.extend(&additions)?;
            }
        }
        Ok(Self { generation, catalogue, messages })
    }

    /// Prepares the registry for a new generation. Hints are learned afresh, since the old ones may be stale.
    pub fn forget_ids(registry: &mut Registry) {
        for device in &mut registry.devices {
            device.wire_id = None;
            device.hint_learner = HintLearner::default();
        }
        for measure in &mut registry.measures {
            measure.wire_id = None;
        }
        for series in &mut registry.series {
            series.wire_id = None;
            series.hint_learner = HintLearner::default();
        }
    }

    /// Returns whether the registry has all the ids of the catalogue, and each stands for the same in both.
    pub fn matches(&self, registry: &Registry) -> bool {
        let catalogue = &self.catalogue;
        let devices = registry.devices.iter().all(|device| {
            device.wire_id.is_none_or(|id| {
                id < catalogue.device_count() && catalogue.dimensions(id) == device.dimensions
            })
        });
        let mut measures = registry.measures.iter().filter_map(|measure| measure.wire_id);
        let counts = [
            registry.devices.iter().filter(|device| device.wire_id.is_some()).count(),
            measures.clone().count(),
            registry.series.iter().filter(|series| series.wire_id.is_some()).count(),
        ];
        let known = [catalogue.device_count(), catalogue.measure_count(), catalogue.series_count()];
        devices
            && counts == known.map(|count| count as usize)
            && measures.all(|id| id < catalogue.measure_count())
            && registry.series.iter().all(|series| {
                let device = &registry.devices[series.device as usize];
                let measure = &registry.measures[series.measure as usize];
                series.wire_id.is_none_or(|id| {
                    id < catalogue.series_count() && measure.wire_id.is_some() && {
                        let known = catalogue.series(id);
                        (Some(known.device), known.measure, known.text)
                            == (device.wire_id, &measure.name, measure.text)
                    }
                })
            })
    }

    /// Returns whether the policy has changed the measure's tolerance or thresholds since central was told of
    /// them.
    pub fn has_stale_rule(&self, measure: &Measure) -> bool {
        let known = self.catalogue.as_of(self.catalogue.len());
        let blank = MeasureHint::default();
        let rule = measure.wire_id.and_then(|id| known.measure_hint(id)).unwrap_or(&blank);
        rule.tolerance != measure.settings.announced || rule.thresholds != measure.settings.thresholds
    }

    /// Assigns wire ids to the series that a frame is about to send, adds the hints that are due, and
    /// returns the new entries for the frame's header.
    ///
    /// A revision, which is an earlier frame's messages merged again for some series only, gets the same ids
    /// and no hints. Hints depend on the policy, and would conflict with those that the first frame brought.
    pub fn announce(
        &mut self,
        policy: &Policy,
        registry: &mut Registry,
        sending: &[u32],
        watermark: Time,
    ) -> Additions {
        let first = self.catalogue.len();
        self.assign_ids(policy, registry, sending);
        let named = self.catalogue.len();
        for hint in self.due_hints(policy, registry, sending, watermark) {
            // Hints are made from the carried state, and one that is out of range can safely be dropped.
            self.catalogue.push(hint).ok();
        }
        let mut additions = self.catalogue.since(first);
        for (first, entries) in
            (first..).step_by(ENTRIES_PER_MESSAGE).zip(additions.entries.chunks(ENTRIES_PER_MESSAGE))
        {
            let part = Additions { first, entries: entries.to_vec() };
            self.messages.push(frame::encode_catalogue(self.generation, &part).into());
        }
        if policy.only_series.is_some() {
            additions.entries.truncate((named - first) as usize);
        }
        additions
    }

    fn add(&mut self, entry: Entry) {
        self.catalogue.push(entry).expect("the registry admits only what a catalogue holds");
    }

    /// Adds an entry for each series in `sending` that has none, and for its device and measure if they are
    /// new.
    fn assign_ids(&mut self, policy: &Policy, registry: &mut Registry, sending: &[u32]) {
        if self.catalogue.is_empty() {
            self.add(Entry::Stream { name: policy.name.clone() });
        }
        for &id in sending {
            let series = &mut registry.series[id as usize];
            if series.wire_id.is_some() {
                continue;
            }
            let device = &mut registry.devices[series.device as usize];
            let device = *device.wire_id.get_or_insert_with(|| {
                self.add(Entry::Device { dimensions: device.dimensions.clone() });
                self.catalogue.device_count() - 1
            });
            let measure = &mut registry.measures[series.measure as usize];
            let measure = *measure.wire_id.get_or_insert_with(|| {
                let unit = measure.settings.unit.clone();
                self.add(Entry::Measure { name: measure.name.clone(), text: measure.text, unit });
                self.catalogue.measure_count() - 1
            });
            series.wire_id = Some(self.catalogue.series_count());
            self.add(Entry::Series { device, measure });
        }
    }

    /// Returns the rules and hints about the series in `sending` that the catalogue lacks or has wrong.
    fn due_hints(
        &self,
        policy: &Policy,
        registry: &mut Registry,
        sending: &[u32],
        watermark: Time,
    ) -> Vec<Entry> {
        let known = self.catalogue.as_of(self.catalogue.len());
        let period = policy.period.nanos();
        let mut rules = Vec::new();
        let mut timing_hints = Vec::new();
        let mut series_hints = Vec::new();
        // To meet a limit on bytes, central switches back and forth between multiples of a period. That must
        // not grow the catalogue, so a multiple of the known period needs no new entry.
        if known.period_hint().is_none_or(|timing| period % timing.period != 0) {
            rules.push(Entry::Timing(PeriodHint { origin: time::floor(watermark, period), period }));
        }
        let mut rule_checked = vec![false; registry.measures.len()];
        for &id in sending {
            let series = &mut registry.series[id as usize];
            let device = &mut registry.devices[series.device as usize];
            let measure = &registry.measures[series.measure as usize];
            let (Some(series_id), Some(device_id), Some(measure_id)) =
                (series.wire_id, device.wire_id, measure.wire_id)
            else {
                continue;
            };
            if !rule_checked[series.measure as usize] {
                rule_checked[series.measure as usize] = true;
                let blank = MeasureHint { measure: measure_id, ..MeasureHint::default() };
                let rule = MeasureHint {
                    measure: measure_id,
                    tolerance: measure.settings.announced,
                    thresholds: measure.settings.thresholds.clone(),
                    words: measure.words.clone(),
                };
                if rule != *known.measure_hint(measure_id).unwrap_or(&blank) {
                    rules.push(Entry::Rule(rule));
                }
            }
            let timing_hint = device
                .hint_learner
                .review(|stats, periods| stats.hint(device_id, periods, known.timing_hint(device_id)));
            timing_hints.extend(timing_hint.map(Entry::Pace));
            let series_hint = series
                .hint_learner
                .review(|stats, periods| stats.hint(series_id, periods, known.series_hint(series_id)));
            series_hints.extend(series_hint.map(Entry::Habit));
        }
        [rules, timing_hints, series_hints].concat()
    }
}

//! The catalogue as central has it, and what each frame adds to it.

use serde_bytes::ByteBuf;
use weir_cdm::frame::{self, Additions, Catalogue, Entry, Envelope, FrameError, Rule, Timing};
use weir_cdm::policy::Policy;
use weir_cdm::time::{self, Time};

use super::habits::Lessons;
use super::registry::{Measure, Registry};

/// So many of the largest entries still fit one catalogue message.
const ENTRIES_PER_MESSAGE: usize = 400;

pub(super) struct Wire {
    pub generation: u32,
    pub catalogue: Catalogue,
    /// The catalogue as the state keeps it: in messages, of which each frame's additions began one.
    pub messages: Vec<ByteBuf>,
}

impl Wire {
    pub fn restore(generation: u32, messages: Vec<ByteBuf>) -> Result<Self, FrameError> {
        let mut catalogue = Catalogue::default();
        for message in &messages {
            if let Envelope::Catalogue { additions, .. } = frame::open(message)? {
                catalogue.extend(&additions)?;
            }
        }
        Ok(Self { generation, catalogue, messages })
    }

    /// Prepares for a new generation. Habits are studied afresh, since the old ones may be stale.
    pub fn forget_ids(registry: &mut Registry) {
        registry
            .devices
            .iter_mut()
            .for_each(|device| (device.wire_id, device.lessons) = (None, Lessons::default()));
        registry.measures.iter_mut().for_each(|measure| measure.wire_id = None);
        registry
            .series
            .iter_mut()
            .for_each(|series| (series.wire_id, series.lessons) = (None, Lessons::default()));
    }

    /// Whether the registry has all the ids of the catalogue, and each stands for the same in both.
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
                let (device, measure) =
                    (&registry.devices[series.device as usize], &registry.measures[series.measure as usize]);
                series.wire_id.is_none_or(|id| {
                    id < catalogue.series_count() && measure.wire_id.is_some() && {
                        let known = catalogue.series(id);
                        (Some(known.device), known.measure, known.text)
                            == (device.wire_id, &measure.name, measure.text)
                    }
                })
            })
    }

    /// Whether the policy has changed a tolerance or threshold since central was last told of it.
    pub fn has_stale_rule(&self, measure: &Measure) -> bool {
        let (known, blank) = (self.catalogue.as_of(self.catalogue.len()), Rule::default());
        let rule = measure.wire_id.and_then(|id| known.rule(id)).unwrap_or(&blank);
        rule.tolerance != measure.treatment.announced || rule.thresholds != measure.treatment.thresholds
    }

    /// Gives ids to the series that a frame is about to send, and adds the hints that are due.
    ///
    /// A revision gets the same ids, which come first, and no hints: those depend on the policy, and
    /// would conflict with the ones that the slice's own frame brought.
    pub fn announce(
        &mut self,
        policy: &Policy,
        registry: &mut Registry,
        sending: &[u32],
        watermark: Time,
    ) -> Additions {
        let first = self.catalogue.len();
        self.name(policy, registry, sending);
        let named = self.catalogue.len();
        for hint in self.hints(policy, registry, sending, watermark) {
            // Hints are made from the carried state, and one that is out of range is no loss.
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

    fn name(&mut self, policy: &Policy, registry: &mut Registry, sending: &[u32]) {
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
                let unit = measure.treatment.unit.clone();
                self.add(Entry::Measure { name: measure.name.clone(), text: measure.text, unit });
                self.catalogue.measure_count() - 1
            });
            series.wire_id = Some(self.catalogue.series_count());
            self.add(Entry::Series { device, measure });
        }
    }

    fn hints(
        &self,
        policy: &Policy,
        registry: &mut Registry,
        sending: &[u32],
        watermark: Time,
    ) -> Vec<Entry> {
        let (known, period) = (self.catalogue.as_of(self.catalogue.len()), policy.period.nanos());
        let (mut rules, mut paces, mut habits) = (Vec::new(), Vec::new(), Vec::new());
        // A budget goes to and fro between multiples of a period, which must not grow the catalogue.
        if known.timing().is_none_or(|timing| period % timing.period != 0) {
            rules.push(Entry::Timing(Timing { origin: time::floor(watermark, period), period }));
        }
        let mut ruled = vec![false; registry.measures.len()];
        for &id in sending {
            let series = &mut registry.series[id as usize];
            let (device, measure) =
                (&mut registry.devices[series.device as usize], &registry.measures[series.measure as usize]);
            let (Some(series_id), Some(device_id), Some(measure_id)) =
                (series.wire_id, device.wire_id, measure.wire_id)
            else {
                continue;
            };
            if !std::mem::replace(&mut ruled[series.measure as usize], true) {
                let blank = Rule { measure: measure_id, ..Rule::default() };
                let rule = Rule {
                    measure: measure_id,
                    tolerance: measure.treatment.announced,
                    thresholds: measure.treatment.thresholds.clone(),
                    words: measure.words.clone(),
                };
                if rule != *known.rule(measure_id).unwrap_or(&blank) {
                    rules.push(Entry::Rule(rule));
                }
            }
            let pace =
                device.lessons.review(|study, seen| study.pace(device_id, seen, known.pace(device_id)));
            paces.extend(pace.map(Entry::Pace));
            let habit =
                series.lessons.review(|study, seen| study.habit(series_id, seen, known.habit(series_id)));
            habits.extend(habit.map(Entry::Habit));
        }
        [rules, paces, habits].concat()
    }
}

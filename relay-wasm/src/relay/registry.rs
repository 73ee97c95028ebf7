//! The devices, measures and series that a relay has admitted, and their readings that wait for a frame (the
//! next message to the server). Each reading is charged to the frame budget, which bounds that frame's size.
//!
//! An id here is an index into one of the registry's lists. Frames use other ids, the wire ids, from a
//! catalogue that the server shares and that a start of the gateway may begin afresh, and
//! [`announce`](super::announce) assigns those. Hash maps are only ever looked up, so their order cannot
//! affect a frame. The serde names are those of the carried state, which the relay saves across restarts.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use weir_cdm::frame::{MAX_DIMENSIONS, MeasureHint};
use weir_cdm::policy::{Policy, RESERVED_COLUMNS};
use weir_cdm::time::Time;

use super::frame_budget::{ENTRY_BYTES, FrameBudget, SizeEstimate};
use super::hints::{DeviceStats, HintLearner, SeriesStats};
use super::last_sent::LastSent;
use super::log::Log;
use super::raised::{self, LatestValue, TrackedAlarm};
use super::refusal::Refusal;
use crate::decoded::{MAX_NAME_BYTES, Row, Value};
use crate::merge::{CounterMemory, MeasureSettings};

/// A text value that is longer than this stays out of the catalogue, and is spelled out in each frame.
const MAX_WORD_BYTES: usize = 64;
/// A series that has been silent for longer than this is dropped when a generation of the catalogue begins.
const DAYS_REMEMBERED: i32 = 30;
/// Ends each name and value in a device's key. No UTF-8 text has this byte.
const SEPARATOR: u8 = 0xFF;

/// One set of dimension values.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Device {
    /// Names and values, sorted by name.
    #[serde(rename = "d")]
    pub dimensions: Vec<(String, String)>,
    /// The id in the catalogue, or `None` until a frame has announced it.
    #[serde(rename = "i", default, skip_serializing_if = "Option::is_none")]
    pub wire_id: Option<u32>,
    /// Learns when its rows usually come, so that their times compress better.
    #[serde(rename = "l", default)]
    pub hint_learner: HintLearner<DeviceStats>,
    /// The alarms whose conditions hold for it.
    #[serde(rename = "r", default, skip_serializing_if = "Vec::is_empty")]
    pub raised: Vec<TrackedAlarm>,
    #[serde(rename = "v", default, skip_serializing_if = "Vec::is_empty")]
    pub latest_values: Vec<LatestValue>,
    /// The ids of its series in the order in which they first came, which is usually that of a message's
    /// fields.
    #[serde(skip)]
    pub series: Vec<u32>,
    #[serde(skip)]
    pub log: Log,
}

/// A field's name and type, which all devices share.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Measure {
    pub name: String,
    /// Whether the values are text. Numbers and text under one name are two measures.
    pub text: bool,
    pub wire_id: Option<u32>,
    /// The first texts that were seen. The catalogue lists them, so that frames need not spell them out.
    pub words: Vec<String>,
    /// The first unit that a decoder gave. The catalogue has it unless the policy gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unit: Option<String>,
    #[serde(skip)]
    pub settings: MeasureSettings,
    /// Whether its catalogue entries have been charged to the budget of the next frame.
    #[serde(skip)]
    charged: bool,
}

/// One measure of one device.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Series {
    #[serde(rename = "d")]
    pub device: u32,
    #[serde(rename = "m")]
    pub measure: u32,
    #[serde(rename = "i", default, skip_serializing_if = "Option::is_none")]
    pub wire_id: Option<u32>,
    /// The day, from the epoch, on which its last reading arrived.
    #[serde(rename = "a")]
    pub day: i32,
    /// Learns its usual values, so that they compress better.
    #[serde(rename = "l", default)]
    pub hint_learner: HintLearner<SeriesStats>,
    #[serde(rename = "c", default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Box<CounterMemory>>,
    /// The time of the last reading sent, and the values that would count as unchanged. It is kept only if the
    /// policy has a `heartbeat`, which lets frames be deferred while nothing changes.
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Box<(Time, LastSent)>>,
    /// The alarms whose limits it is past.
    #[serde(rename = "r", default, skip_serializing_if = "Vec::is_empty")]
    pub raised: Vec<TrackedAlarm>,
    /// Its index in its device's list of series.
    #[serde(skip)]
    pub slot: u32,
    /// The number of the last row that held it, by which a field that comes twice in a row is noticed.
    #[serde(skip)]
    last_row: u64,
    #[serde(skip)]
    size_estimate: SizeEstimate,
}

#[derive(Default)]
pub(super) struct Registry {
    pub devices: Vec<Device>,
    pub measures: Vec<Measure>,
    pub series: Vec<Series>,
    pub frame_budget: FrameBudget,
    /// The earliest time in the logs.
    pub earliest: Option<Time>,
    /// The day, from the epoch, on which the last message arrived.
    pub today: i32,
    /// By the key that [`write_key`] writes.
    device_ids: HashMap<Vec<u8>, u32, FixedState>,
    /// By name: the measures of numbers at index 0, and those of text at index 1.
    measure_ids: [HashMap<String, u32, FixedState>; 2],
    /// By the ids of the device and the measure.
    series_ids: HashMap<(u32, u32), u32, FixedState>,
    /// How many rows have been opened, which is also the number of the current one.
    rows: u64,
}

/// A row that is being added to a device's log. Nothing is written until it has a field.
pub(super) struct OpenRow {
    time: Time,
    /// The number of its period, counted from the epoch.
    period: i64,
    /// `None` until the first field is added.
    device: Option<u32>,
}

/// Writes a device's dimensions as one key, whatever their order.
pub(super) fn write_key<'a>(
    key: &mut Vec<u8>,
    dimensions: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
) {
    // Most devices have few dimensions, and a small array is cheaper to set up for each row.
    const FEW: usize = 4;
    if dimensions.len() <= FEW {
        write_sorted::<FEW>(key, dimensions);
    } else {
        write_sorted::<{ MAX_DIMENSIONS + 1 }>(key, dimensions);
    }
}

/// Writes the key of the first `CAPACITY` dimensions, which it sorts on the stack.
fn write_sorted<'a, const CAPACITY: usize>(
    key: &mut Vec<u8>,
    dimensions: impl Iterator<Item = (&'a str, &'a str)>,
) {
    let mut sorted = [("", ""); CAPACITY];
    let mut count = 0;
    for (place, pair) in sorted.iter_mut().zip(dimensions) {
        *place = pair;
        count += 1;
    }
    sorted[..count].sort_unstable();
    key.clear();
    for text in sorted[..count].iter().flat_map(|&(name, value)| [name, value]) {
        key.extend_from_slice(text.as_bytes());
        key.push(SEPARATOR);
    }
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
}

/// Checks that the catalogue can hold these dimensions, which must be sorted by name.
pub(super) fn check_dimensions(dimensions: &[(String, String)]) -> Result<(), Refusal> {
    let reserved = |name: &str| RESERVED_COLUMNS.iter().any(|column| column.eq_ignore_ascii_case(name));
    if dimensions.iter().any(|(name, _)| reserved(name)) {
        return Err(Refusal::ReservedDimension);
    }
    let valid = dimensions.len() <= MAX_DIMENSIONS
        && dimensions.is_sorted_by(|left, right| left.0 < right.0)
        && dimensions.iter().all(|(name, value)| is_name(name) && value.len() <= MAX_NAME_BYTES);
    if valid { Ok(()) } else { Err(Refusal::Dimensions) }
}

impl Measure {
    /// Adds new texts to those that the catalogue lists for the measure, as far as there is room.
    pub fn learn_words(&mut self, words: &[String]) {
        for word in words.iter().filter(|word| word.len() <= MAX_WORD_BYTES) {
            if self.words.len() < MeasureHint::MAX_WORDS && !self.words.contains(word) {
                self.words.push(word.clone());
            }
        }
    }

    /// Returns whether a measure read from a carried state is within the catalogue's limits.
    pub fn is_valid(&self) -> bool {
        is_name(&self.name)
            && self.unit.as_deref().is_none_or(is_name)
            && self.words.len() <= MeasureHint::MAX_WORDS
            && self.words.iter().all(|word| word.len() <= MAX_WORD_BYTES)
    }

    /// Returns the most bytes that the measure's catalogue entries, with its unit and texts, take in a frame.
    fn entry_bytes(&self) -> u32 {
        let words = if self.text { MeasureHint::MAX_WORDS * (MAX_WORD_BYTES + 2) } else { 0 };
        let unit = self.settings.unit.as_ref().map_or(0, String::len);
        4 * ENTRY_BYTES + (self.name.len() + unit + words) as u32
    }
}

impl Series {
    /// Returns whether it has been silent for so long that a new generation of the catalogue leaves it out.
    pub fn is_expired(&self, today: i32) -> bool {
        today.saturating_sub(self.day) > DAYS_REMEMBERED
    }
}

impl Registry {
    /// Returns the id of the device whose dimensions [`write_key`] wrote as `key`.
    pub fn device(&self, key: &[u8]) -> Option<u32> {
        self.device_ids.get(key).copied()
    }

    /// Returns the id of the device's series of this name and type. `slot` is where to look first.
    #[inline]
    pub fn find(&self, device: u32, slot: u32, name: &str, text: bool) -> Option<u32> {
        let likely = self.devices[device as usize].series.get(slot as usize).copied().filter(|&id| {
            let measure = self.measure_of(id);
            measure.name == name && measure.text == text
        });
        likely.or_else(|| {
            self.series_ids.get(&(device, *self.measure_ids[usize::from(text)].get(name)?)).copied()
        })
    }

    /// Returns whether no device, measure or series was added twice.
    pub fn is_unique(&self) -> bool {
        self.device_ids.len() == self.devices.len()
            && self.measure_ids.iter().map(|ids| ids.len()).sum::<usize>() == self.measures.len()
            && self.series_ids.len() == self.series.len()
    }

    pub fn measure_of(&self, series: u32) -> &Measure {
        &self.measures[self.series[series as usize].measure as usize]
    }

    /// Adds a series, with its device and its measure if those are new too, and returns its id.
    pub fn admit(
        &mut self,
        policy: &Policy,
        device: Option<u32>,
        row: Row<'_>,
        name: &str,
        text: bool,
    ) -> Result<u32, Refusal> {
        if self.series.len() >= policy.max_series as usize {
            return Err(Refusal::TooManySeries);
        }
        if !is_name(name) {
            return Err(Refusal::Name);
        }
        let device = match device {
            Some(device) => device,
            None => {
                let mut dimensions: Vec<_> =
                    row.dimensions().map(|(name, value)| (name.into(), value.into())).collect();
                dimensions.sort_unstable();
                check_dimensions(&dimensions)?;
                self.add_device(policy, Device { dimensions, ..Device::default() })
            }
        };
        let measure = match self.measure_ids[usize::from(text)].get(name) {
            Some(&measure) => measure,
            None => self.add_measure(policy, Measure { name: name.into(), text, ..Measure::default() }),
        };
        Ok(self.add_series(Series { device, measure, ..Series::default() }))
    }

    pub fn add_device(&mut self, policy: &Policy, mut device: Device) -> u32 {
        let alarms = policy.alarm_definitions();
        raised::keep_current(&mut device.raised, alarms.iter(), &device.dimensions);
        // A value that no condition reads is not kept up to date.
        let conditions = alarms.iter().flat_map(|alarm| &alarm.when);
        device.latest_values.retain(|latest| conditions.clone().any(|when| when.reads(&latest.measure)));
        let id = self.devices.len() as u32;
        let mut key = Vec::new();
        write_key(&mut key, device.dimensions.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        self.device_ids.insert(key, id);
        self.devices.push(device);
        id
    }

    pub fn add_measure(&mut self, policy: &Policy, measure: Measure) -> u32 {
        let id = self.measures.len() as u32;
        self.measure_ids[usize::from(measure.text)].insert(measure.name.clone(), id);
        let mut settings = MeasureSettings::new(policy, &measure.name, measure.text);
        settings.unit = settings.unit.or_else(|| measure.unit.clone());
        self.measures.push(Measure { settings, ..measure });
        id
    }

    /// Gives `unit` to the measure of a series that has just been logged, unless a decoder has given it one before,
    /// and returns the one that it has now. A catalogue entry never changes, so a measure that was announced without
    /// a unit has it from the next generation on.
    pub fn learn_unit(&mut self, series: u32, unit: &str) -> &str {
        let measure = &mut self.measures[self.series[series as usize].measure as usize];
        if measure.settings.unit.is_none() {
            measure.settings.unit = Some(unit.into());
            self.frame_budget.charge(unit.len() as u32);
        }
        measure.unit.get_or_insert_with(|| unit.into())
    }

    pub fn add_series(&mut self, mut series: Series) -> u32 {
        raised::keep_current(
            &mut series.raised,
            self.measures[series.measure as usize].settings.alarm_limits.iter().map(|(alarm, _)| alarm),
            &self.devices[series.device as usize].dimensions,
        );
        let id = self.series.len() as u32;
        let siblings = &mut self.devices[series.device as usize].series;
        self.series_ids.insert((series.device, series.measure), id);
        self.series.push(Series { slot: siblings.len() as u32, ..series });
        siblings.push(id);
        id
    }

    /// Begins a row. It must be closed before the next is opened.
    pub fn open_row(&mut self, policy: &Policy, time: Time) -> OpenRow {
        self.rows += 1;
        OpenRow { time, period: time.div_euclid(policy.period.nanos()), device: None }
    }

    /// Logs a reading of the series `id`, and charges it to the frame budget.
    #[inline]
    pub fn add_field(&mut self, row: &mut OpenRow, id: u32, value: Value<'_>) -> Result<(), Refusal> {
        let series = &mut self.series[id as usize];
        if std::mem::replace(&mut series.last_row, self.rows) == self.rows {
            return Err(Refusal::Twice);
        }
        let device = &mut self.devices[series.device as usize];
        let measure = &mut self.measures[series.measure as usize];
        if row.device.replace(series.device).is_none() {
            if device.log.bytes().is_empty() {
                let names =
                    device.dimensions.iter().map(|(name, value)| (name.len() + value.len() + 7) as u32);
                self.frame_budget.charge(ENTRY_BYTES + names.sum::<u32>());
            }
            device.log.begin_row(row.time);
        }
        if series.size_estimate.is_empty() {
            self.frame_budget.charge(ENTRY_BYTES);
            if !measure.charged {
                measure.charged = true;
                self.frame_budget.charge(measure.entry_bytes());
            }
        }
        self.frame_budget.charge_reading(series.size_estimate.add(row.period, value, &measure.settings));
        device.log.field(id, value);
        Ok(())
    }

    /// Ends the row, and returns whether it had any field.
    pub fn close_row(&mut self, row: OpenRow) -> bool {
        let Some(device) = row.device else { return false };
        self.devices[device as usize].log.end_row();
        self.earliest = Some(self.earliest.map_or(row.time, |earliest| earliest.min(row.time)));
        true
    }

    /// Returns each device's log, indexed by device id. This empties the logs and resets the frame budget.
    pub fn take_logs(&mut self) -> Vec<Vec<u8>> {
        self.frame_budget = FrameBudget::default();
        self.earliest = None;
        self.series.iter_mut().for_each(|series| series.size_estimate = SizeEstimate::default());
        self.measures.iter_mut().for_each(|measure| measure.charged = false);
        self.devices.iter_mut().map(|device| device.log.take()).collect()
    }
}

//! The devices, measures and series that a relay has admitted, and their waiting readings.
//!
//! Its ids are its own. They outlast generations, and [`announce`](super::announce) maps them to a
//! catalogue's. Hash maps are only ever looked up, so their order reaches no frame.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use weir_cdm::frame::{MAX_DIMENSIONS, Rule};
use weir_cdm::policy::{Policy, RESERVED_COLUMNS};
use weir_cdm::time::Time;

use super::alarms::{self, Raised};
use super::habits::{DeviceStudy, Lessons, SeriesStudy};
use super::heartbeat::LastSent;
use super::log::Log;
use super::room::{self, Room, Tab};
use crate::decoded::{Row, Value};
use crate::merge::{CounterMemory, Treatment};

/// Of a measure's name or unit, and of a dimension's name or value.
pub const MAX_NAME_BYTES: usize = 256;
/// States longer than this are spelled out in each frame.
const MAX_WORD_BYTES: usize = 64;
/// No UTF-8 text has this byte.
const SEPARATOR: u8 = 0xFF;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Device {
    #[serde(rename = "d")]
    pub dimensions: Vec<(String, String)>,
    #[serde(rename = "i", default, skip_serializing_if = "Option::is_none")]
    pub wire_id: Option<u32>,
    #[serde(rename = "l", default)]
    pub lessons: Lessons<DeviceStudy>,
    /// In the order in which they first came, which is usually that of a message's fields.
    #[serde(skip)]
    pub series: Vec<u32>,
    #[serde(skip)]
    pub log: Log,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Measure {
    pub name: String,
    pub text: bool,
    pub wire_id: Option<u32>,
    pub words: Vec<String>,
    #[serde(skip)]
    pub treatment: Treatment,
    /// Its entries have been charged to this slice.
    #[serde(skip)]
    charged: bool,
}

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
    #[serde(rename = "l", default)]
    pub lessons: Lessons<SeriesStudy>,
    #[serde(rename = "c", default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Box<CounterMemory>>,
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Box<(Time, LastSent)>>,
    #[serde(rename = "r", default, skip_serializing_if = "Vec::is_empty")]
    pub raised: Vec<Raised>,
    /// Its place among its device's series.
    #[serde(skip)]
    pub slot: u32,
    /// The number of the last row that it was in.
    #[serde(skip)]
    last_row: u64,
    #[serde(skip)]
    tab: Tab,
}

#[derive(Default)]
pub(super) struct Registry {
    pub devices: Vec<Device>,
    pub measures: Vec<Measure>,
    pub series: Vec<Series>,
    pub room: Room,
    /// The earliest time in the logs.
    pub earliest: Option<Time>,
    /// The day on which the last message arrived.
    pub today: i32,
    device_ids: HashMap<Vec<u8>, u32, FixedState>,
    /// Of numbers, and of text.
    measure_ids: [HashMap<String, u32, FixedState>; 2],
    series_ids: HashMap<(u32, u32), u32, FixedState>,
    rows: u64,
}

/// A row that is being added to a device's log. It is begun with its first field.
pub(super) struct OpenRow {
    time: Time,
    period: i64,
    device: Option<u32>,
}

/// Why a field is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    TooManySeries,
    Name,
    Dimensions,
    ReservedDimension,
    Value,
    Time,
    Twice,
    NoRoom,
}

/// Writes a device's dimensions as one key, whatever their order.
pub(super) fn write_key<'a>(
    key: &mut Vec<u8>,
    dimensions: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
) {
    const FEW: usize = 4;
    if dimensions.len() <= FEW {
        write_sorted::<FEW>(key, dimensions);
    } else {
        write_sorted::<{ MAX_DIMENSIONS + 1 }>(key, dimensions);
    }
}

fn write_sorted<'a, const MOST: usize>(
    key: &mut Vec<u8>,
    dimensions: impl Iterator<Item = (&'a str, &'a str)>,
) {
    let mut sorted = [("", ""); MOST];
    let count = sorted.iter_mut().zip(dimensions).map(|(place, pair)| *place = pair).count();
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
    pub fn learn_words(&mut self, words: &[String]) {
        for word in words.iter().filter(|word| word.len() <= MAX_WORD_BYTES) {
            if self.words.len() < Rule::MOST_WORDS && !self.words.contains(word) {
                self.words.push(word.clone());
            }
        }
    }

    pub fn is_valid(&self) -> bool {
        is_name(&self.name)
            && self.words.len() <= Rule::MOST_WORDS
            && self.words.iter().all(|word| word.len() <= MAX_WORD_BYTES)
    }

    /// The most that its entry and its rule take in a frame.
    fn entry_bytes(&self) -> u32 {
        let words = if self.text { Rule::MOST_WORDS * (MAX_WORD_BYTES + 2) } else { 0 };
        let unit = self.treatment.unit.as_ref().map_or(0, String::len);
        4 * room::ENTRY + (self.name.len() + unit + words) as u32
    }
}

impl Registry {
    pub fn device(&self, key: &[u8]) -> Option<u32> {
        self.device_ids.get(key).copied()
    }

    /// A device's series of this name and type. `slot` is where to look first.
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

    /// Adds a series, with its device and its measure if those are new too.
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
                self.add_device(Device { dimensions, ..Device::default() })
            }
        };
        let measure = match self.measure_ids[usize::from(text)].get(name) {
            Some(&measure) => measure,
            None => self.add_measure(policy, Measure { name: name.into(), text, ..Measure::default() }),
        };
        Ok(self.add_series(Series { device, measure, ..Series::default() }))
    }

    pub fn add_device(&mut self, device: Device) -> u32 {
        let (id, mut key) = (self.devices.len() as u32, Vec::new());
        write_key(&mut key, device.dimensions.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        self.device_ids.insert(key, id);
        self.devices.push(device);
        id
    }

    pub fn add_measure(&mut self, policy: &Policy, measure: Measure) -> u32 {
        let id = self.measures.len() as u32;
        self.measure_ids[usize::from(measure.text)].insert(measure.name.clone(), id);
        self.measures
            .push(Measure { treatment: Treatment::new(policy, &measure.name, measure.text), ..measure });
        id
    }

    pub fn add_series(&mut self, mut series: Series) -> u32 {
        alarms::keep_current(
            &mut series.raised,
            &self.measures[series.measure as usize].treatment.alarms,
            &self.devices[series.device as usize].dimensions,
        );
        let id = self.series.len() as u32;
        let siblings = &mut self.devices[series.device as usize].series;
        self.series_ids.insert((series.device, series.measure), id);
        self.series.push(Series { slot: siblings.len() as u32, ..series });
        siblings.push(id);
        id
    }

    pub fn open_row(&mut self, policy: &Policy, time: Time) -> OpenRow {
        self.rows += 1;
        OpenRow { time, period: time.div_euclid(policy.period.nanos()), device: None }
    }

    #[inline]
    pub fn add_field(&mut self, row: &mut OpenRow, id: u32, value: Value<'_>) -> Result<(), Refusal> {
        let series = &mut self.series[id as usize];
        if std::mem::replace(&mut series.last_row, self.rows) == self.rows {
            return Err(Refusal::Twice);
        }
        let (device, measure) =
            (&mut self.devices[series.device as usize], &mut self.measures[series.measure as usize]);
        if row.device.replace(series.device).is_none() {
            if device.log.bytes().is_empty() {
                let names =
                    device.dimensions.iter().map(|(name, value)| (name.len() + value.len() + 7) as u32);
                self.room.charge(room::ENTRY + names.sum::<u32>());
            }
            device.log.begin_row(row.time);
        }
        if series.tab.is_empty() {
            let first_of_measure = !std::mem::replace(&mut measure.charged, true);
            self.room.charge(room::ENTRY + if first_of_measure { measure.entry_bytes() } else { 0 });
        }
        self.room.charge_reading(series.tab.add(row.period, value, &measure.treatment));
        device.log.field(id, value);
        Ok(())
    }

    /// Says whether the row had any field.
    pub fn close_row(&mut self, row: OpenRow) -> bool {
        let Some(device) = row.device else { return false };
        self.devices[device as usize].log.end_row();
        self.earliest = Some(self.earliest.map_or(row.time, |earliest| earliest.min(row.time)));
        true
    }

    /// Empties the logs, and gives each device's.
    pub fn take_logs(&mut self) -> Vec<Vec<u8>> {
        (self.room, self.earliest) = (Room::default(), None);
        self.series.iter_mut().for_each(|series| series.tab = Tab::default());
        self.measures.iter_mut().for_each(|measure| measure.charged = false);
        self.devices.iter_mut().map(|device| device.log.take()).collect()
    }
}

//! The catalogue: the names that a frame's ids stand for, and the hints that help to pack frames.
//!
//! A frame (a gateway's message of merged readings) refers by number to devices, measures and *series*, each of
//! which is one measure of one device. A *hint* records typical values or timing, so that the compressed
//! ("packed") encoding need only code the differences. A frame carries only the entries that are new, so its
//! reader keeps the catalogue. Entries are only ever appended. Each start of a gateway begins a new catalogue,
//! called a *generation*.

use std::collections::BTreeSet;

use super::error::{FrameError, damaged, ensure};
use super::hints::{MeasureHint, PeriodHint, SeriesHint, TimingHint};
use super::model::{Additions, Entry};
use super::{check, checksum};

/// The entries of one generation of one stream, indexed by device, measure and series.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    entries: Vec<Entry>,
    devices: Vec<EntryIndex>,
    measures: Vec<EntryIndex>,
    series: Vec<EntryIndex>,
    /// The ids of each device's series, rising.
    series_of: Vec<Vec<u32>>,
    /// The indices of the period hints in `entries`.
    period_hints: Vec<u32>,
    identities: BTreeSet<Identity>,
}

/// What tells a device, a measure or a series from the others. No two entries share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Device(Vec<(String, String)>),
    Measure { name: String, text: bool },
    Series { device: u32, measure: u32 },
}

impl Identity {
    /// Returns `None` for the stream's entry and for hints.
    fn of(entry: &Entry) -> Option<Self> {
        match entry {
            Entry::Device { dimensions } => Some(Self::Device(dimensions.clone())),
            Entry::Measure { name, text, .. } => Some(Self::Measure { name: name.clone(), text: *text }),
            Entry::Series { device, measure } => Some(Self::Series { device: *device, measure: *measure }),
            _ => None,
        }
    }

    /// Returns the error for a second entry with this identity.
    fn repeated(&self) -> FrameError {
        damaged(match self {
            Self::Device(_) => "its catalogue names one device twice",
            Self::Measure { .. } => "its catalogue names one measure twice",
            Self::Series { .. } => "its catalogue names one series twice",
        })
    }
}

/// The index of a device's, measure's or series' entry, and the rising indices of its hints.
#[derive(Clone, Debug, PartialEq)]
struct EntryIndex {
    entry: u32,
    hints: Vec<u32>,
}

/// A series, with the entry of its measure looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesInfo<'a> {
    /// The device's id.
    pub device: u32,
    /// The measure's name.
    pub measure: &'a str,
    /// Whether the readings are text rather than numbers.
    pub text: bool,
    /// The measure's unit, if it has one.
    pub unit: Option<&'a str>,
}

impl Catalogue {
    /// Returns the number of entries.
    pub fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Returns whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the stream's name, or `None` if the catalogue is empty.
    pub fn stream(&self) -> Option<&str> {
        match self.entries.first() {
            Some(Entry::Stream { name }) => Some(name),
            _ => None,
        }
    }

    /// Returns the number of devices. Their ids count from 0.
    pub fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    /// Returns the number of measures. Their ids count from 0.
    pub fn measure_count(&self) -> u32 {
        self.measures.len() as u32
    }

    /// Returns the number of series. Their ids count from 0.
    pub fn series_count(&self) -> u32 {
        self.series.len() as u32
    }

    /// Returns a device's dimensions as names and values, sorted by name. Panics on an unknown id.
    pub fn dimensions(&self, device: u32) -> &[(String, String)] {
        match self.entry(&self.devices[device as usize]) {
            Entry::Device { dimensions } => dimensions,
            _ => unreachable!("devices point at device entries"),
        }
    }

    /// Returns a series' device and measure. Panics on an unknown id.
    pub fn series(&self, id: u32) -> SeriesInfo<'_> {
        let (device, measure) = self.series_ids(id);
        match self.entry(&self.measures[measure as usize]) {
            Entry::Measure { name, text, unit } => {
                SeriesInfo { device, measure: name, text: *text, unit: unit.as_deref() }
            }
            _ => unreachable!("measures point at measure entries"),
        }
    }

    /// Returns the entries from the index `first` on.
    pub fn since(&self, first: u32) -> Additions {
        let first = first.min(self.len());
        Additions { first, entries: self.entries[first as usize..].to_vec() }
    }

    /// Appends the entries that are new, and returns whether there were any. Fails, and changes nothing,
    /// if they leave a gap, contradict known entries or are invalid.
    pub fn extend(&mut self, additions: &Additions) -> Result<bool, FrameError> {
        let new = self.new_entries(additions)?;
        self.undo_on_error(|catalogue| new.iter().try_for_each(|entry| catalogue.push(entry.clone())))?;
        Ok(!new.is_empty())
    }

    /// Fails unless the catalogue has all these entries already.
    pub(super) fn ensure_holds(&self, additions: &Additions) -> Result<(), FrameError> {
        match self.new_entries(additions)? {
            [] => Ok(()),
            _ => Err(FrameError::MissingCatalogue { held: self.len(), needed: additions.end() }),
        }
    }

    /// Returns the entries that the catalogue lacks. Fails if they leave a gap or contradict known entries.
    fn new_entries<'a>(&self, additions: &'a Additions) -> Result<&'a [Entry], FrameError> {
        let Some(known) = self.entries.get(additions.first as usize..) else {
            return Err(FrameError::MissingCatalogue { held: self.len(), needed: additions.first });
        };
        if known.iter().zip(&additions.entries).any(|(known, added)| known != added) {
            return Err(FrameError::CatalogueConflict);
        }
        Ok(additions.entries.get(known.len()..).unwrap_or_default())
    }

    /// Returns the CRC-32 of the first so many entries, each in its plain encoding, or of all if there are fewer.
    /// Two parties compare it to tell whether they hold the same entries.
    pub fn checksum(&self, entries: u32) -> u32 {
        let mut encoded = Vec::new();
        self.entries.iter().take(entries as usize).fold(0, |crc, entry| {
            encoded.clear();
            ciborium::into_writer(entry, &mut encoded).expect("writing to memory does not fail");
            checksum::crc32(crc, &encoded)
        })
    }

    /// Runs `action`, and removes the entries that it added if it fails.
    pub(super) fn undo_on_error<T>(
        &mut self,
        action: impl FnOnce(&mut Self) -> Result<T, FrameError>,
    ) -> Result<T, FrameError> {
        let held = self.len();
        action(self).inspect_err(|_| self.truncate(held))
    }

    /// Appends one entry. An error changes nothing.
    pub fn push(&mut self, entry: Entry) -> Result<(), FrameError> {
        const UNKNOWN: &str = "a catalogue entry names an unknown id";
        check::entry(&entry)?;
        let index = self.len();
        ensure((index == 0) == matches!(entry, Entry::Stream { .. }), "the stream is not the first entry")?;
        let identity = Identity::of(&entry);
        if let Some(known) = identity.as_ref().and_then(|identity| self.identities.get(identity)) {
            return Err(known.repeated());
        }
        let subject = EntryIndex { entry: index, hints: Vec::new() };
        match entry {
            // The stream is always entry 0, so it needs no index.
            Entry::Stream { .. } => {}
            Entry::Device { .. } => {
                self.devices.push(subject);
                self.series_of.push(Vec::new());
            }
            Entry::Measure { .. } => self.measures.push(subject),
            Entry::Series { device, measure } => {
                ensure(device < self.device_count() && measure < self.measure_count(), UNKNOWN)?;
                self.series_of[device as usize].push(self.series.len() as u32);
                self.series.push(subject);
            }
            _ => self.hint_list_of(&entry).ok_or(FrameError::Damaged(UNKNOWN.into()))?.push(index),
        }
        self.entries.push(entry);
        self.identities.extend(identity);
        Ok(())
    }

    /// Removes the entries from index `length` on, which came with a frame that proved damaged.
    fn truncate(&mut self, length: u32) {
        for entry in self.entries.split_off(length as usize).iter().rev() {
            if let Some(identity) = Identity::of(entry) {
                self.identities.remove(&identity);
            }
            match entry {
                // `push` indexed nothing for it.
                Entry::Stream { .. } => {}
                Entry::Device { .. } => {
                    self.devices.pop();
                    self.series_of.pop();
                }
                Entry::Measure { .. } => {
                    self.measures.pop();
                }
                Entry::Series { device, .. } => {
                    self.series.pop();
                    self.series_of[*device as usize].pop();
                }
                _ => {
                    if let Some(hints) = self.hint_list_of(entry) {
                        hints.pop();
                    }
                }
            }
        }
    }

    /// Returns the catalogue as it was when it had `length` entries.
    pub fn as_of(&self, length: u32) -> CatalogueView<'_> {
        let count =
            |subjects: &[EntryIndex]| subjects.partition_point(|subject| subject.entry < length) as u32;
        let [devices, measures, series] = [&self.devices, &self.measures, &self.series].map(|all| count(all));
        CatalogueView { catalogue: self, length, devices, measures, series }
    }

    /// Returns the list that a hint's index belongs in, or `None` if the hint names an unknown id.
    fn hint_list_of(&mut self, entry: &Entry) -> Option<&mut Vec<u32>> {
        let subject = match entry {
            Entry::Rule(hint) => self.measures.get_mut(hint.measure as usize),
            Entry::Pace(hint) => self.devices.get_mut(hint.device as usize),
            Entry::Habit(hint) => self.series.get_mut(hint.series as usize),
            _ => return Some(&mut self.period_hints),
        };
        subject.map(|subject| &mut subject.hints)
    }

    fn entry(&self, subject: &EntryIndex) -> &Entry {
        &self.entries[subject.entry as usize]
    }

    /// Returns the ids of a series' device and measure.
    pub(super) fn series_ids(&self, id: u32) -> (u32, u32) {
        match self.entry(&self.series[id as usize]) {
            Entry::Series { device, measure } => (*device, *measure),
            _ => unreachable!("series point at series entries"),
        }
    }
}

/// The first entries of a catalogue, which are all that one frame may use. Its methods panic on an
/// unknown id.
#[derive(Clone, Copy, Debug)]
pub struct CatalogueView<'a> {
    pub(super) catalogue: &'a Catalogue,
    length: u32,
    /// The number of devices in view.
    pub(super) devices: u32,
    /// The number of measures in view.
    pub(super) measures: u32,
    /// The number of series in view.
    pub(super) series: u32,
}

impl<'a> CatalogueView<'a> {
    /// Returns the ids of a device's series, rising.
    pub(super) fn series_of(&self, device: u32) -> &'a [u32] {
        let all = &self.catalogue.series_of[device as usize];
        &all[..all.partition_point(|&id| id < self.series)]
    }

    /// Returns the stream's latest period hint, if it has one.
    pub fn period_hint(&self) -> Option<&'a PeriodHint> {
        if let Entry::Timing(hint) = self.latest(&self.catalogue.period_hints)? { Some(hint) } else { None }
    }

    /// Returns a measure's latest hint, if it has one.
    pub fn measure_hint(&self, measure: u32) -> Option<&'a MeasureHint> {
        let hints = &self.catalogue.measures[measure as usize].hints;
        if let Entry::Rule(hint) = self.latest(hints)? { Some(hint) } else { None }
    }

    /// Returns a device's latest timing hint, if it has one.
    pub fn timing_hint(&self, device: u32) -> Option<&'a TimingHint> {
        let hints = &self.catalogue.devices[device as usize].hints;
        if let Entry::Pace(hint) = self.latest(hints)? { Some(hint) } else { None }
    }

    /// Returns a series' latest hint, if it has one.
    pub fn series_hint(&self, series: u32) -> Option<&'a SeriesHint> {
        let hints = &self.catalogue.series[series as usize].hints;
        if let Entry::Habit(hint) = self.latest(hints)? { Some(hint) } else { None }
    }

    fn latest(&self, hints: &[u32]) -> Option<&'a Entry> {
        let usable = &hints[..hints.partition_point(|&index| index < self.length)];
        usable.last().map(|&index| &self.catalogue.entries[index as usize])
    }
}

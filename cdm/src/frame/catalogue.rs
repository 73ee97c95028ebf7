//! The names behind a generation's ids. Entries are only ever appended.

use std::collections::BTreeSet;

use super::check;
use super::error::{FrameError, damaged, ensure};
use super::hints::{Habit, Pace, Rule, Timing};
use super::model::{Additions, Entry};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    entries: Vec<Entry>,
    devices: Vec<Subject>,
    measures: Vec<Subject>,
    series: Vec<Subject>,
    /// The ids of each device's series, rising.
    series_of: Vec<Vec<u32>>,
    timings: Vec<u32>,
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
    /// `None` for the stream and for hints.
    fn of(entry: &Entry) -> Option<Self> {
        match entry {
            Entry::Device { dimensions } => Some(Self::Device(dimensions.clone())),
            Entry::Measure { name, text, .. } => Some(Self::Measure { name: name.clone(), text: *text }),
            Entry::Series { device, measure } => Some(Self::Series { device: *device, measure: *measure }),
            _ => None,
        }
    }

    fn repeated(&self) -> FrameError {
        damaged(match self {
            Self::Device(_) => "its catalogue names one device twice",
            Self::Measure { .. } => "its catalogue names one measure twice",
            Self::Series { .. } => "its catalogue names one series twice",
        })
    }
}

/// Where a device, a measure or a series stands among the entries, and where its hints do.
#[derive(Clone, Debug, PartialEq)]
struct Subject {
    entry: u32,
    hints: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeriesInfo<'a> {
    pub device: u32,
    pub measure: &'a str,
    pub text: bool,
    pub unit: Option<&'a str>,
}

impl Catalogue {
    /// How many entries it has.
    pub fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn stream(&self) -> Option<&str> {
        match self.entries.first() {
            Some(Entry::Stream { name }) => Some(name),
            _ => None,
        }
    }

    pub fn device_count(&self) -> u32 {
        self.devices.len() as u32
    }

    pub fn measure_count(&self) -> u32 {
        self.measures.len() as u32
    }

    pub fn series_count(&self) -> u32 {
        self.series.len() as u32
    }

    /// Panics on an unknown id.
    pub fn dimensions(&self, device: u32) -> &[(String, String)] {
        match self.entry(&self.devices[device as usize]) {
            Entry::Device { dimensions } => dimensions,
            _ => unreachable!("devices point at device entries"),
        }
    }

    /// Panics on an unknown id.
    pub fn series(&self, id: u32) -> SeriesInfo<'_> {
        let (device, measure) = self.series_ids(id);
        match self.entry(&self.measures[measure as usize]) {
            Entry::Measure { name, text, unit } => {
                SeriesInfo { device, measure: name, text: *text, unit: unit.as_deref() }
            }
            _ => unreachable!("measures point at measure entries"),
        }
    }

    /// The entries from the index `first` on.
    pub fn since(&self, first: u32) -> Additions {
        let first = first.min(self.len());
        Additions { first, entries: self.entries[first as usize..].to_vec() }
    }

    /// Appends the entries that are new, and says whether there were any. An error changes nothing.
    pub fn extend(&mut self, additions: &Additions) -> Result<bool, FrameError> {
        let held = self.len();
        let Some(known) = self.entries.get(additions.first as usize..) else {
            return Err(FrameError::MissingCatalogue { held, needed: additions.first });
        };
        if known.iter().zip(&additions.entries).any(|(known, added)| known != added) {
            return Err(FrameError::CatalogueConflict);
        }
        for entry in additions.entries.iter().skip(known.len()) {
            if let Err(error) = self.push(entry.clone()) {
                self.truncate(held);
                return Err(error);
            }
        }
        Ok(self.len() > held)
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
        let subject = Subject { entry: index, hints: Vec::new() };
        match entry {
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
            _ => self.hints_like(&entry).ok_or(FrameError::Damaged(UNKNOWN.into()))?.push(index),
        }
        self.entries.push(entry);
        self.identities.extend(identity);
        Ok(())
    }

    /// Takes back entries that came with a frame which proved damaged.
    pub(super) fn truncate(&mut self, length: u32) {
        for entry in self.entries.split_off(length as usize).iter().rev() {
            if let Some(identity) = Identity::of(entry) {
                self.identities.remove(&identity);
            }
            match entry {
                Entry::Stream { .. } => {}
                Entry::Device { .. } => drop((self.devices.pop(), self.series_of.pop())),
                Entry::Measure { .. } => drop(self.measures.pop()),
                Entry::Series { device, .. } => {
                    drop((self.series.pop(), self.series_of[*device as usize].pop()))
                }
                _ => drop(self.hints_like(entry).and_then(Vec::pop)),
            }
        }
    }

    /// The catalogue as it was when it had `length` entries.
    pub fn as_of(&self, length: u32) -> Edition<'_> {
        let count = |subjects: &[Subject]| subjects.partition_point(|subject| subject.entry < length) as u32;
        Edition { catalogue: self, length, devices: count(&self.devices), series: count(&self.series) }
    }

    /// The hints that a hint follows on, if its subject is known.
    fn hints_like(&mut self, entry: &Entry) -> Option<&mut Vec<u32>> {
        let subject = match entry {
            Entry::Rule(rule) => self.measures.get_mut(rule.measure as usize),
            Entry::Pace(pace) => self.devices.get_mut(pace.device as usize),
            Entry::Habit(habit) => self.series.get_mut(habit.series as usize),
            _ => return Some(&mut self.timings),
        };
        subject.map(|subject| &mut subject.hints)
    }

    fn entry(&self, subject: &Subject) -> &Entry {
        &self.entries[subject.entry as usize]
    }

    /// The ids of a series' device and measure.
    pub(super) fn series_ids(&self, id: u32) -> (u32, u32) {
        match self.entry(&self.series[id as usize]) {
            Entry::Series { device, measure } => (*device, *measure),
            _ => unreachable!("series point at series entries"),
        }
    }
}

/// The part of a catalogue that one frame may use. Its methods panic on an unknown id.
#[derive(Clone, Copy, Debug)]
pub struct Edition<'a> {
    pub(super) catalogue: &'a Catalogue,
    length: u32,
    pub(super) devices: u32,
    pub(super) series: u32,
}

impl<'a> Edition<'a> {
    pub(super) fn series_of(&self, device: u32) -> &'a [u32] {
        let all = &self.catalogue.series_of[device as usize];
        &all[..all.partition_point(|&id| id < self.series)]
    }

    pub fn timing(&self) -> Option<&'a Timing> {
        if let Entry::Timing(timing) = self.latest(&self.catalogue.timings)? { Some(timing) } else { None }
    }

    pub fn rule(&self, measure: u32) -> Option<&'a Rule> {
        let hints = &self.catalogue.measures[measure as usize].hints;
        if let Entry::Rule(rule) = self.latest(hints)? { Some(rule) } else { None }
    }

    pub fn pace(&self, device: u32) -> Option<&'a Pace> {
        let hints = &self.catalogue.devices[device as usize].hints;
        if let Entry::Pace(pace) = self.latest(hints)? { Some(pace) } else { None }
    }

    pub fn habit(&self, series: u32) -> Option<&'a Habit> {
        let hints = &self.catalogue.series[series as usize].hints;
        if let Entry::Habit(habit) = self.latest(hints)? { Some(habit) } else { None }
    }

    fn latest(&self, hints: &[u32]) -> Option<&'a Entry> {
        let usable = &hints[..hints.partition_point(|&index| index < self.length)];
        usable.last().map(|&index| &self.catalogue.entries[index as usize])
    }
}

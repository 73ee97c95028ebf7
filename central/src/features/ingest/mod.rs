//! Frames into the store, each reading once, in whatever order and however often they come.

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::{Result, ensure};
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame, FrameError, Header, Slice, Tombstone};
use weir_cdm::time::Time;
use weir_query::source::{Block, Group};

use crate::store::{StoredSlice, Tables, is_retryable};

/// The cache is emptied at this size, and fills again from the store.
const MOST_CATALOGUES_CACHED: usize = 10_000;

/// What became of a frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The slice is new, or is longer than the one that it replaces.
    Stored(Slice),
    /// The slice was there, and now has finer items.
    Refined(Slice),
    /// The store had as much already.
    Known(Slice),
    /// Its records are stored under other slices, cut in other places.
    Overlaps(Slice),
    Lost(Slice),
    /// It waits for entries of this catalogue generation, from this one on.
    NeedsCatalogue(u32, u32),
    /// It is a revision, and waits for its slice.
    NeedsSlice,
}

#[derive(Default)]
pub struct Ingest {
    known: HashMap<(i64, u32), Known>,
    /// Stored since this was made.
    pub items: u64,
}

/// A catalogue, and the store's ids for what it names.
#[derive(Default)]
struct Known {
    catalogue: Catalogue,
    devices: HashMap<u32, i64>,
    series: HashMap<u32, i64>,
}

/// Where a frame came from.
#[derive(Clone, Copy)]
struct Origin<'a> {
    tables: &'a Tables,
    source: i64,
    stream: &'a str,
    tariff: &'a Tariff,
    now: Time,
}

impl Ingest {
    /// Takes a message from a `cdm/` topic, inside a transaction. The outcomes include those of
    /// frames that were waiting for it. If the transaction fails, call [`Ingest::forget`].
    pub fn accept(
        &mut self,
        tables: &Tables,
        gateway: &str,
        stream: &str,
        bytes: &[u8],
        now: Time,
    ) -> Result<Vec<Outcome>> {
        let (mut outcomes, mut waiting) = (Vec::new(), VecDeque::new());
        let tariff = &Tariff::new(gateway, stream);
        let source = self.attempt(tables, |ingest| {
            let source = tables.source_id(gateway, stream)?;
            outcomes.extend(ingest.take(
                Origin { tables, source, stream, tariff, now },
                bytes,
                &mut waiting,
            )?);
            Ok(source)
        })?;
        while let Some(bytes) = waiting.pop_front() {
            match self.attempt(tables, |ingest| {
                ingest.take(Origin { tables, source, stream, tariff, now }, &bytes, &mut waiting)
            }) {
                Ok(outcome) => outcomes.extend(outcome),
                Err(error) if is_retryable(&error) => return Err(error),
                Err(error) => {
                    tracing::error!("a parked frame of {stream} from {gateway} is refused: {error:#}")
                }
            }
        }
        Ok(outcomes)
    }

    /// Drops what is remembered of the store.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// The ids that a slice's catalogue has for some of the store's series.
    pub fn wire_ids(
        &mut self,
        tables: &Tables,
        stored: &StoredSlice,
        stream: &str,
        series: &[i64],
    ) -> Result<Vec<u32>> {
        let origin = Origin { tables, source: stored.source, stream, tariff: &Tariff::default(), now: 0 };
        let known = self.known(origin, stored.generation)?;
        let mut ids = Vec::new();
        for id in 0..known.catalogue.series_count() {
            if series.contains(&known.series_id(origin, id)?) {
                ids.push(id);
            }
        }
        Ok(ids)
    }

    fn attempt<T>(&mut self, tables: &Tables, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        tables.attempt(|| change(self)).inspect_err(|_| self.forget())
    }

    fn known(&mut self, origin: Origin<'_>, generation: u32) -> Result<&mut Known> {
        let key = (origin.source, generation);
        if self.known.len() >= MOST_CATALOGUES_CACHED && !self.known.contains_key(&key) {
            self.forget();
        }
        let known = self.known.entry(key).or_default();
        origin.tables.update_catalogue(origin.source, generation, &mut known.catalogue)?;
        Ok(known)
    }

    fn take(
        &mut self,
        origin: Origin<'_>,
        bytes: &[u8],
        waiting: &mut VecDeque<Vec<u8>>,
    ) -> Result<Option<Outcome>> {
        let Origin { tables, source, .. } = origin;
        let (slice, generation) = match frame::open(bytes)? {
            Envelope::Tombstone(tombstone) => {
                tables.note_change(origin.stream, 0..0)?;
                return tables
                    .add_loss(source, &tombstone, origin.now)
                    .map(|()| Some(Outcome::Lost(tombstone.slice)));
            }
            Envelope::Catalogue { generation, additions } => {
                let known = self.known(origin, generation)?;
                let before = known.catalogue.len();
                match known.catalogue.extend(&additions) {
                    Err(FrameError::MissingCatalogue { .. }) => {
                        return Ok(Some(Outcome::NeedsCatalogue(generation, before)));
                    }
                    extended => extended?,
                };
                return known.save_growth(origin, generation, before, waiting).map(|()| None);
            }
            Envelope::Frame { slice, generation } => (slice, generation),
        };
        let known = self.known(origin, generation)?;
        let before = known.catalogue.len();
        let frame = match Frame::decode(bytes, &mut known.catalogue) {
            Err(FrameError::MissingCatalogue { .. }) => {
                // Retention drops the catalogue of a run whose items it has taken.
                if tables.slices_touching(source, slice)?.iter().any(|stored| is_aged_cover(stored, slice)) {
                    return Ok(Some(Outcome::Known(slice)));
                }
                return tables
                    .park(source, generation, slice, bytes)
                    .map(|()| Some(Outcome::NeedsCatalogue(generation, before)));
            }
            decoded => decoded?,
        };
        known.save_growth(origin, generation, before, waiting)?;
        let items: usize =
            frame.groups.iter().flat_map(|group| &group.blocks).map(|block| block.items.len()).sum();
        let outcome = known.place(origin, frame, bytes)?;
        if matches!(outcome, Outcome::Stored(_)) {
            waiting.extend(tables.unpark(source, generation, Some(slice))?);
            self.items += items as u64;
        }
        Ok(Some(outcome))
    }
}

impl Known {
    fn save_growth(
        &self,
        origin: Origin<'_>,
        generation: u32,
        before: u32,
        waiting: &mut VecDeque<Vec<u8>>,
    ) -> Result<()> {
        if self.catalogue.len() > before {
            let named = self.catalogue.stream().unwrap_or_default();
            ensure!(
                named == origin.stream,
                "the frame belongs to the stream {named:?}, not to {:?}",
                origin.stream
            );
            origin.tables.extend_catalogue(origin.source, generation, &self.catalogue.since(before))?;
            waiting.extend(origin.tables.unpark(origin.source, generation, None)?);
        }
        Ok(())
    }

    fn place(&mut self, origin: Origin<'_>, frame: Frame, bytes: &[u8]) -> Result<Outcome> {
        let Origin { tables, source, now, .. } = origin;
        let Frame { header, groups } = &frame;
        let slice = header.slice;
        let stamps = || {
            groups
                .iter()
                .flat_map(|group| [group.clock.first(), group.clock.last()])
                .flatten()
                .map(|stamp| stamp.time)
        };
        let times = stamps().min().zip(stamps().max());
        let (same_start, others): (Vec<_>, Vec<_>) = tables
            .slices_touching(source, slice)?
            .into_iter()
            .partition(|other| other.slice.start == slice.start);
        if same_start.iter().chain(&others).any(|stored| is_aged_cover(stored, slice)) {
            return Ok(Outcome::Known(slice));
        }
        match same_start.first() {
            Some(stored) if stored.slice.rank() == slice.rank() && !stored.aged => {
                let mut refined = false;
                for group in frame.groups {
                    let (device, group) = self.translate(origin, stored.id, group)?;
                    if tables.refine_group(source, device, &group)? {
                        refined = true;
                        tables.note_change(origin.stream, span(group.period))?;
                    }
                }
                return Ok(if refined { Outcome::Refined(slice) } else { Outcome::Known(slice) });
            }
            Some(stored) if stored.slice.rank() >= slice.rank() => return Ok(Outcome::Known(slice)),
            _ if header.revision => {
                return tables.park(source, header.generation, slice, bytes).map(|()| Outcome::NeedsSlice);
            }
            _ if !others.is_empty() || same_start.iter().any(|stored| stored.aged) => {
                return give_up_the_rest(origin, header, times).map(|()| Outcome::Overlaps(slice));
            }
            Some(shorter) => tables.remove_slice(shorter)?,
            None => {}
        }
        let id = tables.add_slice(source, &frame, times, (bytes.len(), origin.tariff), now)?;
        tables.note_period(source, groups.iter().map(|group| group.period.length).max().unwrap_or(0))?;
        let periods: BTreeSet<_> = groups.iter().map(|group| group.period).collect();
        periods
            .into_iter()
            .map(span)
            .chain(std::iter::once(0..0))
            .try_for_each(|times| tables.note_change(origin.stream, times))?;
        for group in frame.groups {
            let (device, group) = self.translate(origin, id, group)?;
            tables.add_group(source, device, &group)?;
        }
        Ok(Outcome::Stored(slice))
    }

    /// A frame's group under the store's ids, with its device's.
    fn translate(&mut self, origin: Origin<'_>, slice: i64, group: frame::Group) -> Result<(i64, Group)> {
        let frame::Group { device, period, rows, clock, blocks, .. } = group;
        let blocks = blocks
            .into_iter()
            .map(|block| Ok(Block::as_sent(self.series_id(origin, block.series)?, period, block)));
        let group = Group { slice, period, rows, clock, blocks: blocks.collect::<Result<_>>()? };
        Ok((self.device_id(origin, device)?, group))
    }

    fn device_id(&mut self, origin: Origin<'_>, device: u32) -> Result<i64> {
        if let Some(&id) = self.devices.get(&device) {
            return Ok(id);
        }
        let id = origin.tables.device_id(origin.source, origin.stream, self.catalogue.dimensions(device))?;
        Ok(*self.devices.entry(device).or_insert(id))
    }

    fn series_id(&mut self, origin: Origin<'_>, series: u32) -> Result<i64> {
        if let Some(&id) = self.series.get(&series) {
            return Ok(id);
        }
        let device = self.device_id(origin, self.catalogue.series(series).device)?;
        let named = self.catalogue.series(series);
        let id = origin.tables.series_id(
            device,
            origin.tables.measure_id(origin.stream, named.measure, named.text, named.unit)?,
        )?;
        Ok(*self.series.entry(series).or_insert(id))
    }
}

/// Whether retention has taken a slice's items, and perhaps merged it with its neighbours, into `stored`.
fn is_aged_cover(stored: &StoredSlice, slice: Slice) -> bool {
    stored.aged && stored.slice.start <= slice.start && slice.positions().end <= stored.slice.positions().end
}

fn span(period: frame::Period) -> std::ops::Range<Time> {
    period.start..period.start.saturating_add(period.length)
}

/// A frame cannot be split, so taking it would count some readings twice. Whatever it covers that
/// is not stored is booked as lost, until the slice that was first cut from it arrives.
fn give_up_the_rest(origin: Origin<'_>, header: &Header, times: Option<(Time, Time)>) -> Result<()> {
    let (from, to) = times.unwrap_or((header.watermark, header.watermark));
    origin.tables.add_loss(
        origin.source,
        &Tombstone { slice: header.slice, from, to, ledger: header.ledger },
        origin.now,
    )
}

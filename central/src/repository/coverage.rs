//! Which stretches of each run are stored, and which are lost.

use std::ops::Range;

use anyhow::Result;
use weir_cdm::billing::Tariff;
use weir_cdm::frame::{Frame, Header, Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::{MILLISECOND, Time};

use super::Tables;
use super::sql::{Params, params};
use crate::controller::Usage;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredSlice {
    pub id: i64,
    pub source: i64,
    pub slice: Slice,
    pub generation: u32,
    /// Of its first and last reading.
    pub times: Option<(Time, Time)>,
    pub ledger: Ledger,
    /// Retention has taken its items, so it can be neither refined nor replaced.
    pub aged: bool,
}

impl StoredSlice {
    /// Returns the messages that a tombstone for these positions need not count. Retention merges
    /// slices, so an aged one may reach far beyond them.
    fn messages_within(&self, positions: &Range<u64>) -> u64 {
        let own = self.slice.positions();
        let outside = positions.start.saturating_sub(own.start) + own.end.saturating_sub(positions.end);
        self.ledger.messages().saturating_sub(if self.aged { outside } else { 0 })
    }
}

/// Successive positions of a run that need not be sent again.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub run: u32,
    pub positions: Range<u64>,
    pub watermark: Time,
    pub closed: bool,
    /// When the next run of the stream was first heard of.
    pub succeeded: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    pub from: Time,
    pub to: Time,
    pub messages: u64,
    pub kind: LossKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    /// A tombstone stands for the messages.
    Dropped,
    /// The messages were thinned out under load, and the stored slices count them.
    Thinned,
    /// The gateway was not listening, so nobody knows whether there were any messages.
    Unobserved,
}

impl Tables {
    pub(super) fn slices(&self, condition: &str, values: impl Params) -> Result<Vec<StoredSlice>> {
        type Row = (i64, i64, u32, u64, u64, bool, u32, Option<Time>, Option<Time>, String, u8);
        let rows = self.all::<Row>(&format!("SELECT * FROM slice WHERE {condition}"), values)?;
        rows.into_iter()
            .map(|(id, source, run, start, length, last, generation, earliest, latest, ledger, aged)| {
                Ok(StoredSlice {
                    id,
                    source,
                    slice: Slice { run, start, length, last },
                    generation,
                    times: earliest.zip(latest),
                    ledger: serde_json::from_str(&ledger)?,
                    aged: aged > 0,
                })
            })
            .collect()
    }

    pub fn slice(&self, id: i64) -> Result<Option<StoredSlice>> {
        Ok(self.slices("id = ?", [id])?.pop())
    }

    /// The stored slices that share a record with this one, or its start.
    pub fn slices_touching(&self, source: i64, slice: Slice) -> Result<Vec<StoredSlice>> {
        let values = params![source, slice.run, slice.start, slice.start + slice.length.max(1)];
        let from =
            "coalesce((SELECT max(start) FROM slice WHERE source = ?1 AND run = ?2 AND start <= ?3), 0)";
        let near =
            self.slices(&format!("source = ?1 AND run = ?2 AND start >= {from} AND start < ?4"), values)?;
        Ok(near
            .into_iter()
            .filter(|other| {
                other.slice.start >= slice.start || other.slice.start + other.slice.length > slice.start
            })
            .collect())
    }

    /// Records a slice, counts it, and gives its id.
    pub fn add_slice(
        &self,
        source: i64,
        frame: &Frame,
        times: Option<(Time, Time)>,
        (bytes, tariff): (usize, &Tariff),
        now: Time,
    ) -> Result<i64> {
        let header = &frame.header;
        let (slice, generation, ledger) = (&header.slice, header.generation, &header.ledger);
        let values = params![
            source,
            slice.run,
            slice.start,
            slice.length,
            slice.last,
            generation,
            times.map(|times| times.0),
            times.map(|times| times.1),
            serde_json::to_string(ledger)?
        ];
        let columns = "source, run, start, length, last, generation, earliest, latest, ledger, aged";
        let id = self.insert(
            &format!("INSERT INTO slice ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)"),
            values,
        )?;
        self.change_sums(source, Some(bytes), |total, usage| {
            *total += *ledger;
            usage.add(frame, bytes, tariff, now);
        })?;
        if ledger.shed > 0 {
            self.add_thinning(source, id, frame, times)?;
        }
        self.cover(source, *slice, header.watermark, now)?;
        // What was given up for lost may turn up after all.
        let values = params![source, slice.run, slice.start, slice.positions().end, ledger.messages()];
        let made_good = "UPDATE loss SET messages = CASE WHEN messages > ?5 THEN messages - ?5 ELSE 0 END,
                         positions = positions - (CASE WHEN stop < ?4 THEN stop ELSE ?4 END - CASE WHEN start > ?3 THEN start ELSE ?3 END)
                         WHERE source = ?1 AND run = ?2 AND start < ?4 AND stop > ?3";
        if self.run(made_good, values)? > 0 {
            self.run("DELETE FROM loss WHERE source = ? AND positions <= 0", [source])?;
        }
        Ok(id)
    }

    /// Nobody has read the times of what was shed. It arrived after the slice before, and within a period
    /// of this one's watermark or of its readings.
    fn add_thinning(&self, source: i64, id: i64, frame: &Frame, times: Option<(Time, Time)>) -> Result<()> {
        let Header { slice, watermark, ledger, .. } = frame.header;
        let sql = "SELECT longest_period, (SELECT max(watermark) FROM span WHERE source = ?1 AND run = ?2 AND stop <= ?3)
                   FROM source WHERE id = ?1";
        let (longest, before): (i64, Option<Time>) =
            self.first(sql, params![source, slice.run, slice.start])?.unwrap_or_default();
        let period =
            frame.groups.iter().map(|group| group.period.length).max().unwrap_or(longest * MILLISECOND);
        let (first, last) = times.unwrap_or((watermark, watermark));
        let from = first.min(watermark).min(before.unwrap_or(watermark)).saturating_sub(period);
        let to = last.max(watermark.saturating_add(period)).saturating_add(period);
        self.run("INSERT INTO thinning VALUES (?, ?, ?, ?, ?)", params![source, id, from, to, ledger.shed])
            .map(drop)
    }

    /// Takes out a slice and its readings, for a longer one to take its place.
    pub fn remove_slice(&self, stored: &StoredSlice) -> Result<()> {
        self.remove_readings(stored)?;
        self.run("DELETE FROM thinning WHERE source = ? AND slice = ?", [stored.source, stored.id])?;
        self.change_sums(stored.source, None, |total, _| {
            let (counts, removed) = (total.counts(), stored.ledger.counts());
            *total = Ledger::from_counts(std::array::from_fn(|index| {
                counts[index].saturating_sub(removed[index])
            }));
        })?;
        // It may have been a run's last, and the longer one not.
        self.run(
            "UPDATE span SET closed = 0, stop = stop - 1 WHERE source = ? AND run = ? AND stop = ? AND ? = 1",
            params![stored.source, stored.slice.run, stored.slice.positions().end, stored.slice.last],
        )?;
        self.run("DELETE FROM slice WHERE id = ?", [stored.id]).map(drop)
    }

    /// Records the part of a tombstone that is not stored.
    pub fn add_loss(&self, source: i64, tombstone: &Tombstone, now: Time) -> Result<()> {
        let (slice, range) = (tombstone.slice, tombstone.slice.positions());
        if self.held(source, slice.run)?.covers(range.clone()) {
            return Ok(());
        }
        let stored = self.slices_touching(source, slice)?;
        let stored_positions = Ranges::from(
            stored
                .iter()
                .map(|stored| (stored.slice.start, stored.slice.positions().end))
                .collect::<Vec<_>>(),
        );
        let positions: u64 = stored_positions.gaps(range.clone()).iter().map(|gap| gap.end - gap.start).sum();
        let held_messages =
            stored.iter().map(|stored| stored.messages_within(&range)).fold(0, u64::saturating_add);
        let messages = tombstone.ledger.messages().saturating_sub(held_messages).min(positions);
        self.run(
            "DELETE FROM loss WHERE source = ?1 AND run = ?2 AND (start = ?3 OR start > ?3 AND stop <= ?4)",
            params![source, slice.run, range.start, range.end],
        )?;
        let values = params![
            source,
            slice.run,
            range.start,
            range.end,
            tombstone.from,
            tombstone.to,
            positions,
            messages
        ];
        self.run("INSERT INTO loss VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
        self.cover(source, slice, tombstone.from, now)
    }

    fn cover(&self, source: i64, slice: Slice, watermark: Time, now: Time) -> Result<()> {
        self.note_run(source, slice.run, now)?;
        let range = slice.positions();
        let touching = "DELETE FROM span WHERE source = ? AND run = ? AND stop >= ? AND start <= ? RETURNING start, stop, watermark, closed";
        let mut spans: Vec<(u64, u64, Time, bool)> =
            self.all(touching, params![source, slice.run, range.start, range.end])?;
        spans.push((range.start, range.end, watermark, slice.last));
        let start = spans.iter().map(|span| span.0).min();
        let top = spans.iter().max_by_key(|span| span.1).expect("one was just added");
        self.run(
            "INSERT INTO span VALUES (?, ?, ?, ?, ?, ?)",
            params![source, slice.run, start, top.1, top.2, top.3],
        )
        .map(drop)
    }

    pub fn note_run(&self, source: i64, run: u32, now: Time) -> Result<()> {
        self.run(
            "INSERT INTO run (source, run, first_seen) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            params![source, run, now],
        )
        .map(drop)
    }

    pub fn held(&self, source: i64, run: u32) -> Result<Ranges> {
        Ok(self
            .all::<(u64, u64)>(
                "SELECT start, stop FROM span WHERE source = ? AND run = ? ORDER BY start",
                params![source, run],
            )?
            .into())
    }

    /// Sorted by run and position.
    pub fn spans(&self, source: i64) -> Result<Vec<Span>> {
        let sql = "WITH runs AS (SELECT run, lead(first_seen) OVER (ORDER BY id) AS succeeded FROM run WHERE source = ?1)
                   SELECT run, start, stop, watermark, closed, succeeded FROM span JOIN runs USING (run) WHERE source = ?1 ORDER BY run, start";
        let rows = self.all::<(_, u64, u64, _, _, _)>(sql, [source])?;
        Ok(rows
            .into_iter()
            .map(|(run, start, end, watermark, closed, succeeded)| Span {
                run,
                positions: start..end,
                watermark,
                closed,
                succeeded,
            })
            .collect())
    }

    /// Returns the latest watermark of the gateway's stored frames.
    pub fn latest_watermark(&self, gateway: &str) -> Result<Option<Time>> {
        let sql = "SELECT max(watermark) FROM span JOIN source ON source.id = span.source WHERE gateway = ?";
        Ok(self.first::<(Option<Time>,)>(sql, [gateway])?.and_then(|(watermark,)| watermark))
    }

    /// Stretches of thinning that touch are one.
    pub fn losses(&self, source: i64) -> Result<Vec<Loss>> {
        let unobserved = self.table_or_empty("unobserved");
        let sql = format!("SELECT CAST(0 AS BIGINT), earliest, latest, messages FROM loss WHERE source = ?1
                   UNION ALL SELECT 1, earliest, latest, messages FROM thinning WHERE source = ?1
                   UNION ALL SELECT 2, earliest, latest, 0 FROM {unobserved} JOIN source USING (gateway) WHERE id = ?1
                   ORDER BY 1, 2");
        let mut losses = Vec::<Loss>::new();
        for (kind, from, to, messages) in self.all::<(usize, _, _, _)>(&sql, [source])? {
            let kind = [LossKind::Dropped, LossKind::Thinned, LossKind::Unobserved][kind];
            match losses.last_mut() {
                Some(last) if kind == LossKind::Thinned && last.kind == kind && last.to >= from => {
                    last.to = last.to.max(to);
                    last.messages = last.messages.saturating_add(messages);
                }
                _ => losses.push(Loss { from, to, messages, kind }),
            }
        }
        Ok(losses)
    }

    /// With `frame`, also counts one of that size.
    fn change_sums(
        &self,
        source: i64,
        frame: Option<usize>,
        change: impl FnOnce(&mut Ledger, &mut Usage),
    ) -> Result<()> {
        let texts: (String, String) =
            self.first("SELECT ledger, sums FROM source WHERE id = ?", [source])?.unwrap_or_default();
        let (mut ledger, mut usage) = (serde_json::from_str(&texts.0)?, serde_json::from_str(&texts.1)?);
        change(&mut ledger, &mut usage);
        let texts = (serde_json::to_string(&ledger)?, serde_json::to_string(&usage)?);
        self.run(
            "UPDATE source SET ledger = ?, sums = ?, frames = frames + ?, frame_bytes = frame_bytes + ? WHERE id = ?",
            params![texts.0, texts.1, frame.is_some(), frame.unwrap_or(0), source],
        )
        .map(drop)
    }
}

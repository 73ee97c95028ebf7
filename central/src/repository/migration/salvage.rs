//! Decoding a group of the old tables, and keeping what is still known of one whose blobs are damaged.
//!
//! A block's totals are in columns of their own, so a block of numbers keeps them, in the form that retention leaves.
//! The totals of text mean nothing without its words, so such a block is recorded as lost.

use anyhow::{Context, Result};
use weir_cdm::frame::{Item, Jitter, Kind, Presence, Total};
use weir_cdm::policy::Detail;
use weir_cdm::time::rfc3339;
use weir_query::source::{BlockSummary, StoredBlock, StoredGroup, TimedGroup};

use crate::database::{Reader, Transaction};
use crate::repository::encoding::blob;
use crate::repository::readings::v1::{EncodedBlock, EncodedGroup, GroupKey};
use crate::repository::readings::weight;
use crate::repository::{coverage, sources};

pub(super) struct OldGroup {
    pub device: i64,
    pub key: GroupKey,
    pub timed: TimedGroup,
    pub weight: u64,
    /// The number of its rows in the old table of blocks.
    pub blocks_read: u64,
    pub lost_readings: u64,
    has_damaged_block: bool,
    /// What is damaged and what became of it, in words for the log.
    damage: Vec<String>,
}

impl OldGroup {
    pub fn decode(db: &Reader, device: i64, encoded: EncodedGroup) -> Result<Self> {
        let key = encoded.key();
        let EncodedGroup { period, slice, rows, clock, blocks: encoded_blocks } = encoded;
        let mut damage = Vec::new();
        let clock = blob::decode_clock(period, &clock).ok();
        let clock = clock.filter(|(stamps, _)| stamps.last().is_none_or(|last| last.row < rows));
        if clock.is_none() {
            damage.push("their times are known only to lie in the period".to_owned());
        }
        let mut blocks = Vec::with_capacity(encoded_blocks.len());
        let mut lost_readings = 0;
        let mut has_damaged_block = false;
        for encoded in &encoded_blocks {
            // A counter's increase cannot be placed in time without the clock.
            let is_usable = |block: &StoredBlock| clock.is_some() || !matches!(block.kind, Kind::Counter(_));
            if let Some(block) = decode_block(encoded).filter(is_usable) {
                blocks.push(block);
                continue;
            }
            has_damaged_block = true;
            let sql =
                "SELECT name, text FROM series JOIN measure ON measure.id = measure WHERE series.id = ?";
            let (name, is_text): (String, bool) = db.first(sql, [encoded.series])?.unwrap_or_default();
            let count = encoded.summary.total.count;
            if is_text {
                lost_readings += u64::from(count);
                damage.push(format!("{count} readings of {name:?} are lost"));
            } else {
                blocks.push(of_totals(encoded.series, encoded.summary));
                damage.push(format!("{count} readings of {name:?} keep only their totals"));
            }
        }
        let (clock, timing) = clock.unwrap_or_else(|| (Vec::new(), Jitter::UNKNOWN.into()));
        let group = StoredGroup { slice, period, rows, clock, blocks };
        Ok(Self {
            device,
            key,
            weight: weight(&group),
            timed: TimedGroup::new(group, timing),
            blocks_read: encoded_blocks.len() as u64,
            lost_readings,
            has_damaged_block,
            damage,
        })
    }

    /// Names any damage in the log, and has answers list the period of a damaged block as missing. That goes for numbers
    /// too, as they may have been a counter's, whose growth up to the next reading is then unknown.
    pub fn report_damage(&self, tx: &Transaction<'_>, source: i64) -> Result<()> {
        if self.damage.is_empty() {
            return Ok(());
        }
        let period = self.timed.group.period;
        let names = sources::find(tx, source)?.context("the store is damaged: readings have no source")?;
        let device: Option<String> = tx.first("SELECT dimensions FROM device WHERE id = ?", [self.device])?;
        tracing::warn!(
            "the readings of {} {} from {} in the period from {} are damaged: {}",
            names.stream,
            device.unwrap_or_default(),
            names.gateway,
            rfc3339(period.start),
            self.damage.join(", and ")
        );
        if self.has_damaged_block {
            coverage::add_damage(tx, source, period, self.lost_readings)?;
        }
        Ok(())
    }
}

/// Returns `None` if the blob cannot be decoded, or contradicts the block's count.
fn decode_block(encoded: &EncodedBlock) -> Option<StoredBlock> {
    let block = blob::decode_items(encoded.series, encoded.summary, &encoded.items).ok()?;
    let in_items: u64 = block.items.iter().map(|item| u64::from(item.count)).sum();
    (in_items == u64::from(encoded.summary.total.count)).then_some(block)
}

/// Returns a block of numbers of which only the totals are known.
fn of_totals(series: i64, summary: BlockSummary) -> StoredBlock {
    let Total { count, min, max, .. } = summary.total;
    StoredBlock {
        series,
        summary,
        kind: Kind::Gauge,
        rows: Presence::All,
        placed: false,
        detail: Detail::Totals,
        items: vec![Item { count, low: min, high: max }],
        item_sums: Vec::new(),
        thresholds: Vec::new(),
    }
}

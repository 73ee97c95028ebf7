//! The worst error of each measure, found by holding every frame against its slice's raw readings.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{Block, Catalogue, Frame};
use weir_cdm::policy::Detail;
use weir_gateway::simulation::Cut;

#[derive(Default)]
pub struct Errors {
    catalogue: Catalogue,
    pub measures: BTreeMap<String, Seen>,
    pub totals_only_frames: u64,
    pub longest_period: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub readings: u64,
    pub items: u64,
    pub worst: f64,
}

impl Errors {
    pub fn add(&mut self, cut: &Cut) -> Result<()> {
        let frame = Frame::decode(&cut.frame, &mut self.catalogue)?;
        let raw = &cut.raw;
        let mut blocks = frame.groups.iter().flat_map(|group| &group.blocks).peekable();
        self.totals_only_frames +=
            u64::from(blocks.peek().is_some() && blocks.all(|block| block.detail == Detail::Totals));
        self.longest_period =
            frame.groups.iter().map(|group| group.period.length).fold(self.longest_period, i64::max);
        let shape = |frame: &Frame| {
            frame.groups.iter().flat_map(|group| &group.blocks).map(|block| block.total).collect::<Vec<_>>()
        };
        ensure!(shape(&frame) == shape(raw), "the module gives other totals when it merges nothing");
        for (block, raw) in frame
            .groups
            .iter()
            .flat_map(|group| &group.blocks)
            .zip(raw.groups.iter().flat_map(|group| &group.blocks))
        {
            let series = self.catalogue.series(block.series);
            let seen = self.measures.entry(series.measure.into()).or_default();
            seen.readings += u64::from(block.total.count);
            seen.items += block.items.len() as u64;
            if !series.text {
                seen.worst = seen.worst.max(worst_error(block, raw));
            }
        }
        Ok(())
    }
}

/// Digits that were rounded away count as half a unit.
fn worst_error(block: &Block, raw: &Block) -> f64 {
    let mut readings = raw.items.iter().flat_map(|item| std::iter::repeat_n(item.low, item.count as usize));
    let mut worst = 0.0_f64;
    for (index, item) in block.items.iter().enumerate() {
        let above_low = match block.detail {
            Detail::Exact => {
                (block.item_sums[index] - item.low * i128::from(item.count)) as f64 / f64::from(item.count)
            }
            _ => (item.high - item.low) as f64 / 2.0,
        };
        worst = readings
            .by_ref()
            .take(item.count as usize)
            .map(|reading| ((reading - item.low) as f64 - above_low).abs())
            .fold(worst, f64::max);
    }
    let units = Decimal::from_f64(worst + if block.rounded { 0.5 } else { 0.0 }).unwrap_or_default();
    Decimal::new(units.mantissa(), units.exponent() + block.exponent).to_f64()
}

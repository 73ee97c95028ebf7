//! Staying silent while there is no news.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::{Block, Kind, zone};
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;

use super::CutRequest;
use super::announce::Wire;
use super::log::Reader;
use super::registry::{Registry, Series};
use crate::decoded::Value;
use crate::merge::{Treatment, number_of};

/// The readings that would be no news after a series' last item. It is fixed when that item is
/// sent, so a slice that is run again with other detail is put off at the same cuts.
#[derive(Serialize, Deserialize)]
pub(super) enum LastSent {
    /// The least, the greatest, and their side of the thresholds.
    #[serde(rename = "n")]
    Number(Decimal, Decimal, u8),
    #[serde(rename = "t")]
    Text(String),
}

impl LastSent {
    /// `last` is the block's last reading.
    pub fn new(block: &Block, last: Value<'_>, treatment: &Treatment) -> Self {
        if let Value::Text(text) = last {
            return Self::Text(text.into());
        }
        let (last, item) = (number_of(last), block.items[block.items.len() - 1]);
        let side = zone(&treatment.thresholds, last);
        if block.tolerance.is_lossless() || block.kind == Kind::Flag {
            return Self::Number(last, last, side);
        }
        let middle = Decimal::new(5 * (item.low + item.high), block.exponent - 1);
        let reach = block.tolerance.absolute.max(block.tolerance.relative.times(middle.abs()));
        // Six digits of the tolerance are kept, and the edges are rounded inward.
        let exponent = reach.magnitude().map_or(middle.exponent(), |size| size - 6);
        let edge = |sign: i128, way| {
            let units = middle
                .to_units(exponent, way)?
                .checked_add(sign * reach.to_units(exponent, Rounding::Down)?)?;
            Some(Decimal::new(units, exponent)).filter(|edge| edge.is_valid())
        };
        let (low, high) = edge(-1, Rounding::Up).zip(edge(1, Rounding::Down)).unwrap_or((last, last));
        Self::Number(low, high, side)
    }

    fn covers(&self, value: Value<'_>, treatment: &Treatment) -> bool {
        match (self, value) {
            (Self::Text(sent), Value::Text(text)) => sent == text,
            (Self::Text(_), _) | (_, Value::Text(_)) => false,
            (Self::Number(low, high, _), Value::Flag(_)) => low == high && *low == number_of(value),
            (Self::Number(low, high, side), Value::Number(number)) => {
                (low..=high).contains(&&number) && zone(&treatment.thresholds, number) == *side
            }
        }
    }
}

/// Whether a cut may be put off: the heartbeat is not due, and no reading that it would send is
/// late or differs from what was last sent.
pub(super) fn may_wait(
    policy: &Policy,
    registry: &Registry,
    wire: &Wire,
    last_sent: Option<Time>,
    request: &CutRequest,
) -> bool {
    let (Some(heartbeat), Some(last_sent)) = (policy.heartbeat, last_sent) else { return false };
    let next_cut = request.watermark.saturating_add(policy.period.nanos());
    if !request.periodic
        || request.last
        || !(last_sent..=last_sent.saturating_add(heartbeat.nanos())).contains(&next_cut)
    {
        return false;
    }
    let is_stale: Vec<_> = registry.measures.iter().map(|measure| wire.has_stale_rule(measure)).collect();
    registry.earliest.is_none_or(|earliest| earliest >= last_sent)
        && registry.devices.iter().all(|device| {
            let mut log = Reader::new(device.log.bytes());
            while let Some(time) = log.next_row() {
                let held = (request.watermark..next_cut).contains(&time);
                while let Some((series, value)) = log.next_field() {
                    let Series { measure, last_sent, .. } = &registry.series[series as usize];
                    let sent = last_sent.as_ref().filter(|_| !is_stale[*measure as usize]);
                    if !held
                        && !sent
                            .is_some_and(|sent| sent.1.covers(value, &registry.measure_of(series).treatment))
                    {
                        return false;
                    }
                }
            }
            true
        })
}

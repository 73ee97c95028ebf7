//! A view of a frame to print for people: names in place of ids, RFC 3339 times, and decimal values.
//!
//! A frame has a *group* for each device and period, with a *block* for each measure. Single readings are
//! mostly not known: a block has their exact total, and *items* that each bound several successive ones. The
//! names come from the *catalogue*, which earlier frames have built up.
//!
//! It is only ever serialised, and is not a wire format.

use serde::{Serialize, Serializer};

use super::catalogue::Catalogue;
use super::model::*;
use crate::decimal::Decimal;
use crate::ledger::Ledger;
use crate::policy::{Detail, Tolerance};
use crate::time::rfc3339;

#[derive(Serialize)]
struct ReadableFrame<'a> {
    stream: Option<&'a str>,
    slice: Slice,
    generation: u32,
    watermark: String,
    revision: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    coarseness: Option<Decimal>,
    ledger: Ledger,
    catalogue: &'a Additions,
    groups: Vec<ReadableGroup<'a>>,
}

#[derive(Serialize)]
struct ReadableGroup<'a> {
    #[serde(serialize_with = "as_map")]
    dimensions: &'a [(String, String)],
    from: String,
    to: String,
    rows: u32,
    series: Vec<ReadableBlock<'a>>,
}

#[derive(Serialize)]
struct ReadableBlock<'a> {
    id: u32,
    measure: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'a str>,
    kind: &'static str,
    detail: Detail,
    tolerance: Tolerance,
    #[serde(skip_serializing_if = "Option::is_none")]
    rounded_to: Option<Decimal>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    thresholds: &'a [Decimal],
    count: u32,
    #[serde(flatten)]
    total: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counter: Option<ReadableCounter>,
    items: Vec<ReadableItem<'a>>,
}

/// What is known of the values of a block or an item.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Total { sum: Decimal, min: Decimal, max: Decimal },
    Band { low: Decimal, high: Decimal },
    States { states: &'a [String] },
}

#[derive(Serialize)]
struct ReadableCounter {
    first: Decimal,
    last: Decimal,
    increase: Decimal,
    resets: u32,
    rollovers: u32,
    glitches: u32,
}

#[derive(Serialize)]
struct ReadableItem<'a> {
    rows: (u32, u32),
    first: Option<String>,
    last: Option<String>,
    count: u32,
    #[serde(flatten)]
    content: Content<'a>,
}

fn as_map<S: Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Frame {
    /// Returns the frame in a form to serialise for people. The catalogue must hold the frame's
    /// additions. Values are strings, so that no digit is lost.
    pub fn readable<'a>(&'a self, catalogue: &'a Catalogue) -> impl Serialize + 'a {
        let groups = self.groups.iter().map(|group| ReadableGroup {
            dimensions: catalogue.dimensions(group.device),
            from: rfc3339(group.period.start),
            to: rfc3339(group.period.start + group.period.length),
            rows: group.rows,
            series: group.blocks.iter().map(|block| readable_block(block, group, catalogue)).collect(),
        });
        ReadableFrame {
            stream: catalogue.stream(),
            slice: self.header.slice,
            generation: self.header.generation,
            watermark: rfc3339(self.header.watermark),
            revision: self.header.revision,
            coarseness: self.header.coarseness,
            ledger: self.header.ledger,
            catalogue: &self.header.additions,
            groups: groups.collect(),
        }
    }
}

fn readable_block<'a>(block: &'a Block, group: &Group, catalogue: &'a Catalogue) -> ReadableBlock<'a> {
    let value = |units| Decimal::new(units, block.exponent);
    let content = |low: i128, high: i128, sum: Option<i128>| match (&block.kind, sum) {
        (Kind::State(words), _) => Content::States { states: &words[low as usize..=high as usize] },
        (_, Some(sum)) => Content::Total { sum: value(sum), min: value(low), max: value(high) },
        (_, None) => Content::Band { low: value(low), high: value(high) },
    };
    let items =
        block.items.iter().zip(block.item_rows()).enumerate().map(|(index, (item, rows))| ReadableItem {
            rows,
            first: group.time(rows.0).map(rfc3339),
            last: group.time(rows.1).map(rfc3339),
            count: item.count,
            content: content(item.low, item.high, block.item_sums.get(index).copied()),
        });
    let series = catalogue.series(block.series);
    ReadableBlock {
        id: block.series,
        measure: series.measure,
        unit: series.unit,
        kind: ["gauge", "flag", "counter", "state"][usize::from(block.kind.number())],
        detail: block.detail,
        tolerance: block.tolerance,
        rounded_to: block.rounded.then(|| value(1)),
        thresholds: &block.thresholds,
        count: block.total.count,
        total: content(block.total.min, block.total.max, Some(block.total.sum)),
        counter: match block.kind {
            Kind::Counter(Counter { first, last, increase, resets, rollovers, glitches }) => {
                let [first, last, increase] = [first, last, increase].map(value);
                Some(ReadableCounter { first, last, increase, resets, rollovers, glitches })
            }
            _ => None,
        },
        items: items.collect(),
    }
}

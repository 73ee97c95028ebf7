//! Reads SenML (RFC 8428), in JSON or CBOR. A pack is an array of records, each with one named value.
//! The values are sorted into rows, one for each time, and written to the sink, which applies the stream's
//! settings to them.

use weir_cdm::cause::Cause;
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::time::{SECOND, Time};

use super::MAX_FIELD_NAME_BYTES;
use super::batch::Batch;
use super::clock::RowTime;
use super::document::{Node, NodeKind};
use super::memory::DecoderState;
use super::names::BARE_FIELD;
use super::sink::Sink;
use super::text::Raw;
use crate::Rejection;
use crate::digest::Digest;

/// In nanoseconds. A smaller time is relative to now, which is taken to be the message's arrival.
const FIRST_ABSOLUTE_TIME: i128 = (1 << 28) * SECOND as i128;
/// The version of RFC 8428. Packs of earlier versions are read too.
const VERSION: u64 = 10;
/// The bit that RFC 9100 adds to the version for further units. Units are not converted here, so any will do.
const SECONDARY_UNITS: u64 = 1 << 4;

/// The base fields, which apply to their own record and all later ones until they are set again.
#[derive(Default)]
struct BaseFields<'a> {
    name: &'a str,
    unit: &'a str,
    time: Option<Node<'a>>,
    value: Option<Node<'a>>,
    sum: Option<Node<'a>>,
}

/// One record's own fields, before the base fields are added.
#[derive(Default)]
struct SenmlRecord<'a> {
    name: &'a str,
    unit: &'a str,
    time: Option<Node<'a>>,
    number: Option<Node<'a>>,
    /// A text, boolean or data value.
    other: Option<Raw<'a>>,
    sum: Option<Node<'a>>,
}

/// Writes the pack's values as rows, one for each time. A sum becomes the measure `<name>.sum`.
///
/// Records of one name and different units are different quantities. The first unit that a name ever has keeps the
/// name, and each other unit has the measure `<name>[<unit>]`, which no valid SenML name can clash with.
pub fn read(
    pack: Node<'_>,
    memory: &mut DecoderState,
    batch: &mut Batch,
    sink: &mut Sink<'_>,
) -> Result<(), Rejection> {
    if !pack.is_array() || !pack.children().all(Node::is_object) {
        return Err(Rejection("invalid SenML: a pack is an array of objects".into()));
    }
    pack.children().flat_map(Node::children).try_for_each(check_understood)?;
    let mut base = BaseFields::default();
    let mut name = String::new();
    for node in pack.children() {
        let record = record(node, &mut base);
        let value = record.number.map(|number| plus_base(number, base.value)).or(record.other);
        let has_content = value.is_some() || record.sum.is_some();
        // A record with no name, value or sum only sets base fields.
        if !has_content && record.name.is_empty() {
            continue;
        }
        // A base unit is meant for the pack's numbers, and says nothing about its texts and booleans.
        let takes_base_unit = record.unit.is_empty() && (record.number.is_some() || record.sum.is_some());
        let unit = if takes_base_unit { base.unit } else { record.unit };
        if base.name.len() + record.name.len() > MAX_FIELD_NAME_BYTES || unit.len() > MAX_FIELD_NAME_BYTES {
            sink.note(Cause::OverLimit, record.name, "the name or the unit is too long");
            continue;
        }
        name.clear();
        name.extend([base.name, record.name]);
        if has_content
            && !unit.is_empty()
            && memory.first_units.is_first(Digest::of(name.as_bytes()), unit) != Some(true)
        {
            if name.is_empty() {
                name.push_str(BARE_FIELD);
            }
            name.extend(["[", unit, "]"]);
        }
        let stamp = stamp(base.time, record.time, sink.message.arrival);
        match value {
            Some(value) => batch.add_with_unit(stamp, &name, value, unit)?,
            None if !has_content => sink.note(Cause::NoValue, &name, ""),
            None => {}
        }
        // A sum is an integral over time, so the record's unit is not the sum's.
        if let Some(sum) = record.sum {
            name.push_str(".sum");
            batch.add(stamp, &name, plus_base(sum, base.sum))?;
        }
    }
    batch.flush(sink)
}

/// Rejects a record's member if it forbids reading the pack: an unknown version, or a label that must be understood.
fn check_understood(member: Node<'_>) -> Result<(), Rejection> {
    match member.key() {
        "bver" | "-1" if member.kind() != NodeKind::Absent => {
            let is_known = |number| {
                (0..=VERSION).chain([VERSION | SECONDARY_UNITS]).any(|known| number == Decimal::from(known))
            };
            if member.number().is_some_and(is_known) {
                return Ok(());
            }
            Err(Rejection(format!(
                "the SenML version (bver) {:.40} is unknown; send version {VERSION}",
                member.spelling().unwrap_or("given")
            )))
        }
        label if label.ends_with('_') => {
            Err(Rejection(format!("the SenML label {label:.40} must be understood, and is unknown")))
        }
        _ => Ok(()),
    }
}

/// Reads a record, and stores its base fields in `base`. Each label is a word in JSON and a number in CBOR.
fn record<'a>(node: Node<'a>, base: &mut BaseFields<'a>) -> SenmlRecord<'a> {
    let mut record = SenmlRecord::default();
    for member in node.children() {
        match member.key() {
            "bn" | "-2" => base.name = member.spelling().unwrap_or_default(),
            "bt" | "-3" => base.time = Some(member),
            "bu" | "-4" => base.unit = member.spelling().unwrap_or_default(),
            "bv" | "-5" => base.value = Some(member),
            "bs" | "-6" => base.sum = Some(member),
            "n" | "0" => record.name = member.spelling().unwrap_or_default(),
            "u" | "1" => record.unit = member.spelling().unwrap_or_default(),
            "v" | "2" => record.number = Some(member),
            "vs" | "3" => record.other = Some(member.spelling().map_or(member.raw(), Raw::State)),
            "vb" | "4" => record.other = Some(member.raw()),
            "s" | "5" => record.sum = Some(member),
            "t" | "6" => record.time = Some(member),
            "vd" | "8" => record.other = Some(Raw::LeftOut(Cause::Unsupported, "a data value")),
            // SenML lets a reader ignore any other label.
            _ => {}
        }
    }
    record
}

/// Returns the value plus its base, if there is a base and the value is a number.
fn plus_base<'a>(value: Node<'a>, base: Option<Node<'_>>) -> Raw<'a> {
    let (Some(number), Some(base)) = (value.number(), base) else { return value.raw() };
    base.number().and_then(|base| add(number, base)).map_or(Raw::Refused, Raw::Number)
}

fn add(a: Decimal, b: Decimal) -> Option<Decimal> {
    let exponent = a.exponent().min(b.exponent());
    let units = |number: Decimal| number.to_units(exponent, Rounding::Nearest);
    // Parsing the sum's text limits it to the digits and the range that a reading may have.
    Decimal::new(units(a)?.checked_add(units(b)?)?, exponent).to_string().parse().ok()
}

/// Returns a record's time, which is the sum of the base time and its own, both in seconds.
fn stamp(base: Option<Node<'_>>, own: Option<Node<'_>>, arrival: Time) -> RowTime {
    let nanos = |node: Option<Node<'_>>| match node.filter(|node| node.kind() != NodeKind::Absent) {
        Some(node) => node.number()?.to_units(-9, Rounding::Nearest),
        None => Some(0),
    };
    match nanos(base).zip(nanos(own)).and_then(|(base, own)| base.checked_add(own)) {
        None => RowTime::Unusable,
        Some(0) => RowTime::Missing,
        Some(time @ FIRST_ABSOLUTE_TIME..) => Time::try_from(time).ok().into(),
        Some(lead) => Time::try_from(lead).ok().and_then(|lead| arrival.checked_add(lead)).into(),
    }
}

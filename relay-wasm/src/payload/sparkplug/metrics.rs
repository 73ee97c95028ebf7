//! Reads the metrics of one Sparkplug message into a batch: finds each one's name, type and unit, and leaves out
//! the values that are bad, repeated or impossible to interpret.

use weir_cdm::cause::Cause;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::rfc3339;

use super::properties::{Properties, Quality};
use super::wire::{self, Metric, MetricValue};
use crate::Rejection;
use crate::digest::Digest;
use crate::payload::batch::Batch;
use crate::payload::clock::RowTime;
use crate::payload::memory::{FirstUnits, MetricTable, Samples};
use crate::payload::sink::Sink;
use crate::payload::text::Raw;
use crate::payload::{MAX_FIELD_NAME_BYTES, MAX_VALUES, too_deep, too_many_values};

/// How deep templates may nest. Decoding each level copies all that is below it.
const MAX_TEMPLATE_DEPTH: usize = 8;
const REDELIVERED: &str = "the message was delivered before";
const UNIT_CHANGED: &str = "a Sparkplug metric's engUnit has changed, so its values now go to the measure name[unit], which needs its own settings in the policy; if only the spelling has changed, use rename to give it the plain name";

/// Which of a message's samples may be repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    /// None, as in a data message, each of whose values reports an event.
    Never,
    /// Those that are known, as in a birth.
    IfKnown,
    /// All, as the message has been read before.
    Always,
}

/// How many of a message's metrics could be identified.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// All metrics, including the members of templates.
    metrics: usize,
    /// The metrics whose names are known.
    pub named: usize,
    /// The values that cannot be read without a birth.
    pub undefined: usize,
}

pub struct MetricReader<'a, 'b> {
    /// The table from the sender's last birth, if it applies to this message.
    pub known: Option<&'a MetricTable>,
    /// The table that a birth is building.
    pub born: Option<MetricTable>,
    pub samples: &'a mut Samples,
    pub first_units: &'a mut FirstUnits,
    /// The digest that stands for the sender in `samples` and `first_units`.
    pub device: Digest,
    pub repeats: Repeats,
    pub batch: &'a mut Batch,
    pub sink: &'a mut Sink<'b>,
    pub counts: Counts,
}

/// A metric's name, and what the members of a template take from it unless they have their own.
#[derive(Clone, Copy)]
struct Context<'a> {
    name: &'a str,
    stamp: RowTime,
    quality: Option<&'a Quality>,
    /// The number of templates around the metric's members.
    depth: usize,
}

impl MetricReader<'_, '_> {
    /// Reads a payload's metrics. Those with no time take `sent`.
    pub fn read(&mut self, encoded: &[Vec<u8>], sent: RowTime) -> Result<(), Rejection> {
        self.members(encoded, Context { name: "", stamp: sent, quality: None, depth: 0 })
    }

    fn members(&mut self, encoded: &[Vec<u8>], parent: Context<'_>) -> Result<(), Rejection> {
        self.counts.metrics += encoded.len();
        if self.counts.metrics > MAX_VALUES {
            return Err(too_many_values());
        }
        for bytes in encoded {
            let metric: Metric = wire::decode(bytes)?;
            let Some(name) = self.name(&metric, parent.name) else {
                self.note_nameless(&metric);
                continue;
            };
            self.counts.named += 1;
            if name.len() > MAX_FIELD_NAME_BYTES {
                self.sink.note(Cause::OverLimit, &name, "the name is too long");
                continue;
            }
            let properties = Properties::decode(&metric.properties)?;
            self.learn(&name, &metric, &properties);
            if name == wire::BD_SEQ
                || name.starts_with("Node Control/")
                || name.starts_with("Device Control/")
            {
                continue;
            }
            let own = wire::stamp(metric.timestamp);
            let context = Context {
                name: &name,
                stamp: if own == RowTime::Missing { parent.stamp } else { own },
                quality: properties.quality.as_ref().or(parent.quality),
                depth: parent.depth + 1,
            };
            let unit = properties.unit.as_ref().or_else(|| self.known?.units.get(&name));
            self.value(&metric, context, unit.map_or("", String::as_str))?;
        }
        Ok(())
    }

    /// Returns the metric's full name, or `None` if it has only an alias, and that is unknown.
    fn name(&self, metric: &Metric, parent: &str) -> Option<String> {
        match metric.name.as_str() {
            "" => self.known?.names.get(&metric.alias?).cloned(),
            name if parent.is_empty() => Some(name.into()),
            name => Some(format!("{parent}/{name}")),
        }
    }

    fn note_nameless(&mut self, metric: &Metric) {
        let alias = metric.alias.map_or("no name and no alias".into(), |alias| format!("alias {alias}"));
        if self.repeats == Repeats::Always {
            self.sink.note(Cause::RepeatedSample, &alias, REDELIVERED);
        } else {
            self.counts.undefined += 1;
            self.sink.note(Cause::UnknownAlias, "", &alias);
        }
    }

    /// If the message is a birth, records the metric's alias, type and unit.
    fn learn(&mut self, name: &str, metric: &Metric, properties: &Properties) {
        let Some(table) = &mut self.born else { return };
        table.names.extend(metric.alias.map(|alias| (alias, name.into())));
        table.units.extend(properties.unit.clone().map(|unit| (name.into(), unit)));
        let is_self_describing = matches!(
            metric.content,
            Some(
                MetricValue::Float(_)
                    | MetricValue::Double(_)
                    | MetricValue::Boolean(_)
                    | MetricValue::Text(_)
            )
        );
        if !is_self_describing {
            table.datatypes.insert(name.into(), metric.datatype);
        }
    }

    /// Adds the metric's value to the batch, or each element of an array, or each member of a template.
    fn value(&mut self, metric: &Metric, context: Context<'_>, unit: &str) -> Result<(), Rejection> {
        let Context { name, stamp, quality, depth } = context;
        let content = metric.content.as_ref().filter(|_| !metric.is_null);
        match content {
            Some(MetricValue::Template(template)) if template.is_definition => return Ok(()),
            Some(MetricValue::Template(_)) if depth > MAX_TEMPLATE_DEPTH => {
                return Err(too_deep(MAX_TEMPLATE_DEPTH));
            }
            Some(MetricValue::Template(template)) => return self.members(&template.metrics, context),
            _ => {}
        }
        if self.repeats == Repeats::Always {
            return self.batch.add(stamp, name, Raw::LeftOut(Cause::RepeatedSample, REDELIVERED));
        }
        if let Some(quality) = quality
            && let Some(cause) = quality.cause()
        {
            return self.batch.add(stamp, name, Raw::LeftOut(cause, &format!("quality {}", quality.0)));
        }
        let datatype = self.datatype(metric, name);
        let raw = match content {
            None | Some(MetricValue::Template(_)) => Raw::LeftOut(Cause::NoValue, "null"),
            Some(MetricValue::Int(bits)) => match wire::int(*bits, datatype) {
                Some(raw) => raw,
                None => return self.add_untyped(stamp, name, &format!("int_value {bits}")),
            },
            Some(MetricValue::Long(bits)) => match wire::long(*bits, datatype) {
                Some(raw) => raw,
                None => return self.add_untyped(stamp, name, &format!("long_value {bits}")),
            },
            Some(MetricValue::Float(number)) => wire::float(Decimal::from_f32(*number)),
            Some(MetricValue::Double(number)) => wire::float(Decimal::from_f64(*number)),
            Some(MetricValue::Boolean(flag)) => Raw::Flag(*flag),
            Some(MetricValue::Text(text)) => Raw::State(text),
            Some(MetricValue::DataSet(_)) => Raw::LeftOut(Cause::Unsupported, "a data set"),
            Some(MetricValue::Bytes(_)) if datatype == wire::UNKNOWN => {
                return self.add_untyped(stamp, name, "bytes_value");
            }
            Some(MetricValue::Bytes(bytes)) => match wire::array(bytes, datatype) {
                Some(elements) => {
                    let mut elements = elements.enumerate();
                    return elements
                        .try_for_each(|(index, raw)| self.add(stamp, &format!("{name}.{index}"), raw, unit));
                }
                None => Raw::LeftOut(Cause::Unsupported, "bytes"),
            },
        };
        self.add(stamp, name, raw, unit)
    }

    /// Returns the type that the metric states, or else its birth's, unless the value shows that to be outdated.
    fn datatype(&self, metric: &Metric, name: &str) -> u32 {
        if metric.datatype != wire::UNKNOWN {
            return metric.datatype;
        }
        let born = self.known.and_then(|known| known.datatypes.get(name)).copied().unwrap_or(wire::UNKNOWN);
        match metric.content {
            Some(MetricValue::Int(bits) | MetricValue::Long(bits)) if !wire::fits(bits, born) => {
                wire::UNKNOWN
            }
            _ => born,
        }
    }

    fn add_untyped(&mut self, stamp: RowTime, name: &str, detail: &str) -> Result<(), Rejection> {
        self.counts.undefined += 1;
        self.batch.add(stamp, name, Raw::LeftOut(Cause::UnknownType, detail))
    }

    /// Adds one value, unless it is a repeat. A number whose unit is not its metric's first is a different quantity,
    /// and goes to the measure `<name>[<unit>]`.
    fn add(&mut self, stamp: RowTime, name: &str, raw: Raw<'_>, unit: &str) -> Result<(), Rejection> {
        if let RowTime::At(time) = stamp
            && self.sink.is_believable(stamp)
        {
            let is_known = self.samples.observe(self.device, name, time, raw);
            if is_known && self.repeats == Repeats::IfKnown {
                return self.batch.add(stamp, name, Raw::LeftOut(Cause::RepeatedSample, &rfc3339(time)));
            }
        }
        if matches!(raw, Raw::Number(_))
            && !unit.is_empty()
            && self.first_units.is_first(self.device.and(name.as_bytes()), unit) == Some(false)
        {
            self.sink.advise_once(UNIT_CHANGED);
            return self.batch.add_with_unit(stamp, &format!("{name}[{unit}]"), raw, unit);
        }
        self.batch.add_with_unit(stamp, name, raw, unit)
    }
}

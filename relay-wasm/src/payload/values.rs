//! Decides what a field's value means under the policy: a number, a flag, a state (a value that stays text) or no
//! reading. It applies sentinels, reads a number that has its unit after it, and scales the result.

use std::fmt::Write;

use weir_cdm::cause::Cause;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DecimalMark, Literal, Policy};

use super::expectations::{Expectations, Numeric};
use super::learned_units::LearnedUnits;
use super::names::FieldRule;
use super::text::{self, Raw};
use crate::quantity::{power_of_ten_between, split_unit};

/// The units that a measure may take from its payloads, in any spelling and with any prefix. Other text after
/// a number, as in `404 Not Found`, is a unit only if the policy says so.
const COMMON_UNITS: [&str; 56] = [
    "°C", "°F", "K", "°", "%", "%RH", "W", "Wh", "VA", "VAh", "var", "varh", "V", "A", "Ah", "Ω", "Hz", "J",
    "Pa", "bar", "psi", "mmHg", "inHg", "m", "m³", "m/s", "km/h", "mph", "mm/h", "m³/h", "L", "L/s", "L/min",
    "L/h", "g", "N", "s", "min", "h", "rpm", "ppm", "ppb", "g/m³", "W/m²", "S/cm", "lx", "dB", "dBm", "dBA",
    "B", "bps", "Sv/h", "g/L", "ft", "lb", "kn",
];

/// A field's value once the policy is applied.
pub struct Reading<'a> {
    pub value: Raw<'a>,
    /// Whether the value is in the unit that [`LearnedUnits`] has for its measure.
    pub has_learned_unit: bool,
    pub warn: Warn,
}

/// Whether a value calls for a warning to the operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Warn {
    Never,
    /// It is a state, which is a fault only if its measure has numbers too.
    IfMixed,
    Always,
}

impl<'a> Reading<'a> {
    /// Returns what becomes of text that is not read as a number.
    fn of_text(text: &'a str, numeric: Numeric) -> Self {
        let warn = match numeric {
            Numeric::Unstated => Warn::Never,
            Numeric::Possible | Numeric::Likely => Warn::IfMixed,
            Numeric::Implied => Warn::Always,
            Numeric::Required => return Raw::LeftOut(Cause::NotANumber, text).into(),
        };
        Self { warn, ..Raw::Text(text).into() }
    }
}

impl<'a> From<Raw<'a>> for Reading<'a> {
    fn from(value: Raw<'a>) -> Self {
        let warn = match value {
            Raw::LeftOut(Cause::NotANumber | Cause::WrongUnit, _) => Warn::Always,
            _ => Warn::Never,
        };
        Self { value, has_learned_unit: false, warn }
    }
}

/// A policy's rules for values.
pub struct ValueReader {
    mark: DecimalMark,
    expectations: Expectations,
    units: LearnedUnits,
}

impl ValueReader {
    pub fn new(policy: &Policy, units: LearnedUnits) -> Self {
        Self {
            mark: policy.decimal_mark.unwrap_or(DecimalMark::Point),
            expectations: Expectations::new(policy),
            units,
        }
    }

    pub fn decimal_mark(&self) -> DecimalMark {
        self.mark
    }

    pub fn learned_units(&self) -> &LearnedUnits {
        &self.units
    }

    /// Reads the value of `field`. `buffer` holds the text of the result, if the payload does not.
    #[inline]
    pub fn read<'a>(
        &mut self,
        field: &str,
        rule: Option<&FieldRule>,
        raw: Raw<'a>,
        buffer: &'a mut String,
    ) -> Reading<'a> {
        let reading = match (raw, rule) {
            (Raw::Text(text) | Raw::State(text), _) => self.read_text(field, rule, raw, text),
            (Raw::Number(_) | Raw::Flag(_), Some(rule)) if is_sentinel(rule, raw, raw) => {
                return Raw::LeftOut(Cause::Sentinel, spell(raw, buffer)).into();
            }
            (Raw::Number(_), Some(rule)) if rule.is_state => return Raw::Text(spell(raw, buffer)).into(),
            _ => raw.into(),
        };
        match (reading.value, rule.and_then(|rule| rule.scaling)) {
            (Raw::Flag(flag), _) => self.read_flag(field, rule, raw, flag),
            (Raw::Number(number), Some(scaling)) => match scaling.apply(number) {
                Some(scaled) => Raw::Number(scaled).into(),
                None => Raw::LeftOut(Cause::Unsupported, spell(reading.value, buffer)).into(),
            },
            _ => reading,
        }
    }

    /// Reads `raw`, which means `flag`. A flag is stored as 1 or 0, which would be a false reading of a quantity
    /// such as a temperature.
    fn read_flag<'a>(
        &mut self,
        field: &str,
        rule: Option<&FieldRule>,
        raw: Raw<'a>,
        flag: bool,
    ) -> Reading<'a> {
        let expected = self.expectations.get(field, rule.map_or(field, |rule| &rule.name));
        if expected.numeric != Numeric::Required {
            return Raw::Flag(flag).into();
        }
        let is_scaled = rule.is_some_and(|rule| rule.scaling.is_some());
        if !is_scaled && !expected.unit.as_deref().is_some_and(is_common_unit) {
            return Reading { warn: Warn::Always, ..Raw::Flag(flag).into() };
        }
        let written = match raw {
            Raw::Text(text) | Raw::State(text) => text,
            _ if flag => "true",
            _ => "false",
        };
        Raw::LeftOut(Cause::NotANumber, written).into()
    }

    /// Reads `raw`, which holds `text`.
    fn read_text<'a>(
        &mut self,
        field: &str,
        rule: Option<&FieldRule>,
        raw: Raw<'a>,
        text: &'a str,
    ) -> Reading<'a> {
        let name = rule.map_or(field, |rule| &rule.name);
        let value = text::interpret(text, self.mark);
        let value = match value {
            _ if rule.is_some_and(|rule| is_sentinel(rule, raw, value)) => {
                Raw::LeftOut(Cause::Sentinel, text)
            }
            Raw::Absent => Raw::LeftOut(Cause::NoValue, text),
            _ if rule.is_some_and(|rule| rule.is_state) => Raw::Text(text),
            Raw::Flag(_) => value,
            _ if matches!(raw, Raw::State(_))
                && !reads_typed_string(self.expectations.get(field, name).numeric, text) =>
            {
                return Reading::of_text(text, self.expectations.get(field, name).numeric);
            }
            Raw::Number(_) => value,
            Raw::Refused => Raw::LeftOut(Cause::NotANumber, text),
            _ => return self.read_quantity(field, rule, text),
        };
        value.into()
    }

    /// Reads text that is not a plain number. It may be a number with a unit, a state, or garbage.
    fn read_quantity<'a>(&mut self, field: &str, rule: Option<&FieldRule>, text: &'a str) -> Reading<'a> {
        let name = rule.map_or(field, |rule| &rule.name);
        let expected = self.expectations.get(field, name);
        let otherwise = Reading::of_text(text, expected.numeric);
        if expected.numeric == Numeric::Unstated {
            return otherwise;
        }
        let Some((digits, unit)) = split_unit(text.trim()) else { return otherwise };
        let Raw::Number(number) = text::interpret(digits, self.mark) else { return otherwise };
        let own_unit = expected.unit.as_deref().unwrap_or(self.units.get(name));
        let power =
            Some(own_unit).filter(|own| !own.is_empty()).and_then(|own| power_of_ten_between(unit, own));
        let is_label = expected.numeric == Numeric::Possible && looks_like_label(text);
        if power.is_none() && (is_label || !is_common_unit(unit)) {
            return otherwise;
        }
        if rule.is_some_and(|rule| is_sentinel(rule, Raw::Number(number), Raw::Number(number))) {
            return Raw::LeftOut(Cause::Sentinel, text).into();
        }
        // Nothing says whether `scale` is meant to make this same conversion, or to follow it.
        let is_ambiguous = expected.unit.is_some() && rule.is_some_and(|rule| rule.scaling.is_some());
        let power = match power {
            Some(power) if power == 0 || !is_ambiguous => power,
            _ if !own_unit.is_empty() => return Raw::LeftOut(Cause::WrongUnit, text).into(),
            _ if self.units.learn(name, unit) => 0,
            _ => return Raw::LeftOut(Cause::OverLimit, text).into(),
        };
        let converted = Decimal::new(number.mantissa(), number.exponent() + power);
        if !converted.is_valid() {
            return Raw::LeftOut(Cause::Unsupported, text).into();
        }
        let has_learned_unit = expected.unit.is_none();
        // With several prefixes about, chance has decided which one the policy's numbers are taken in.
        let warn = if has_learned_unit && power != 0 { Warn::Always } else { Warn::Never };
        Reading { value: Raw::Number(converted), has_learned_unit, warn }
    }

    /// Returns the warning for a value of the measure `name` that is marked [`Warn::Always`].
    pub fn advice(&mut self, field: &str, name: &str, value: Raw<'_>) -> Option<String> {
        match value {
            Raw::LeftOut(Cause::NotANumber, text) => Some(format!(
                "\"{name}\" should be a number, so {:?} is left out; list such a value in sentinels, give its \
                 unit in units, or list the measure in states",
                excerpt(text)
            )),
            Raw::LeftOut(Cause::WrongUnit, text) => {
                let unit = self.expectations.get(field, name).unit.as_deref().unwrap_or(self.units.get(name));
                Some(format!(
                    "\"{name}\" is in {unit}, so {:?} is left out; correct units or scale, or give each quantity a \
                     measure of its own",
                    excerpt(text)
                ))
            }
            Raw::Flag(_) => Some(format!(
                "\"{name}\" should be a number, but has had a value such as true or OFF, which is stored as 1 or 0; \
                 to leave such values out, list them in sentinels or give the measure's unit in units"
            )),
            Raw::Number(_) => Some(format!(
                "\"{name}\" arrives with several prefixes, and is stored in {}, which came first; its tolerance is in \
                 that unit too, so name the unit that you mean in units",
                self.units.get(name)
            )),
            Raw::Text(text) => Some(format!(
                "a glob in the policy makes \"{name}\" a number, but {:?} is stored as a state; to leave such text \
                 out, list it in sentinels or give the measure a tolerance under its own name, or else list the \
                 measure in states",
                excerpt(text)
            )),
            _ => None,
        }
    }
}

/// Returns whether text that its format types as a string may be read as a number. Unless the policy names the
/// measure as numeric, a leading zero or a letter marks an identifier, such as `0012` or `12E4`.
fn reads_typed_string(numeric: Numeric, text: &str) -> bool {
    let is_padded = matches!(text.trim().as_bytes(), [b'0', b'0'..=b'9', ..]);
    match numeric {
        Numeric::Unstated | Numeric::Possible => !is_padded && !text.contains(char::is_alphabetic),
        _ => true,
    }
}

fn is_common_unit(unit: &str) -> bool {
    COMMON_UNITS.iter().any(|known| power_of_ten_between(unit, known).is_some())
}

/// Returns whether the text is like the room `12A` or the video mode `4K`, whose letter only resembles a unit.
fn looks_like_label(text: &str) -> bool {
    let digits = text.trim().strip_suffix(['A', 'B', 'C', 'F', 'K', 'N']);
    digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Returns the start of a value, for a warning.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(40)]
}

/// Writes a number or a flag to `buffer`, and returns it.
fn spell<'a>(raw: Raw<'_>, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    match raw {
        Raw::Number(number) => write!(buffer, "{number}"),
        Raw::Flag(flag) => write!(buffer, "{flag}"),
        _ => Ok(()),
    }
    .expect("a String takes any text");
    buffer
}

/// Returns whether a field's value, as written (`raw`) or as interpreted (`value`), stands for no reading.
fn is_sentinel(rule: &FieldRule, raw: Raw<'_>, value: Raw<'_>) -> bool {
    rule.sentinels.iter().any(|sentinel| match (sentinel, raw) {
        (Literal::Text(sentinel), Raw::Text(text) | Raw::State(text)) if sentinel == text.trim() => true,
        // TOML cannot write integers past 63 bits except in quotes.
        (Literal::Text(sentinel), _) => text::interpret(sentinel, DecimalMark::Point) == value,
        _ => text::literal(sentinel) == value,
    })
}

//! One cell of an answer, and how a value is rounded to become one.

use jiff::Timestamp;
use weir_cdm::decimal::Rounding;

use crate::civil::civil;
use crate::format::parse_time_of_day;
use crate::interval::Interval;
use crate::number::Number;
use crate::timestamp::parse_timestamp;
use crate::value::{Type, Value, ValueSet};

/// One value of an [`crate::Answer`].
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// SQL's NULL.
    Null,
    /// A condition whose outcome is certain.
    Bool(bool),
    /// A dimension, a state, or a time that is known exactly.
    Text(String),
    /// A number with its interval. A duration is given in seconds.
    Number(Bounds<Number>),
    /// A time that is not known exactly. An instant is in RFC 3339, and a local time or a date has no offset.
    Time(Bounds<String>),
    /// Several texts, or `false` and `true`, of which one is the true value.
    OneOf(Vec<String>),
}

/// An estimate, and bounds between which the true value lies.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds<T> {
    /// The estimate.
    pub value: T,
    /// The lower bound, inclusive, or `None` if there is none.
    pub low: Option<T>,
    /// The upper bound, inclusive, or `None` if there is none.
    pub high: Option<T>,
}

impl<T: PartialEq> Bounds<T> {
    /// Returns whether the two bounds exist and are equal.
    pub fn is_exact(&self) -> bool {
        self.low.is_some() && self.low == self.high
    }
}

/// An estimate keeps this many digits below the size of its interval's width.
const ESTIMATE_DIGITS: i32 = 7;

impl Cell {
    /// Rounds a value for an answer. `divides` is set if the bounds may stand for digits that never end.
    pub(crate) fn new(value: &Value, kind: Type, divides: bool) -> Self {
        match (&value.known, kind) {
            (ValueSet::Null | ValueSet::Any, _) => Self::Null,
            (ValueSet::Text(words), _) if words.len() == 1 => Self::Text(words[0].to_string()),
            (ValueSet::Text(words), _) => Self::OneOf(words.iter().map(|word| word.to_string()).collect()),
            (ValueSet::Truth { yes: true, no: true }, _) => Self::OneOf(vec!["false".into(), "true".into()]),
            (ValueSet::Truth { yes, .. }, _) => Self::Bool(*yes),
            (ValueSet::Number(interval), Type::Time | Type::LocalTime | Type::Date | Type::TimeOfDay) => {
                time(interval, kind)
            }
            (ValueSet::Number(interval), Type::Duration) => {
                Self::Number(printable(&interval.map(|end| end * &Number::new(1, -9)), divides))
            }
            (ValueSet::Number(interval), _) => Self::Number(printable(interval, divides)),
        }
    }

    /// Returns `high - low`, with times in seconds. Returns `None` if the cell is unbounded or one of several
    /// texts.
    pub fn width(&self) -> Option<Number> {
        let seconds = |text: &Option<String>| {
            let text = text.as_ref()?;
            Some(Number::new(parse_timestamp(text).or_else(|| parse_time_of_day(text))?, -9))
        };
        match self {
            Self::Null | Self::Bool(_) | Self::Text(_) => Some(Number::ZERO),
            Self::Number(bounds) => Some(bounds.high.as_ref()? - bounds.low.as_ref()?),
            Self::Time(bounds) => Some(&seconds(&bounds.high)? - &seconds(&bounds.low)?),
            Self::OneOf(_) => None,
        }
    }

    /// Returns about how much memory the cell takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Time(bounds) => 3 * bounds.value.len(),
                Self::OneOf(words) => words.iter().map(|word| size_of::<String>() + word.len()).sum(),
                Self::Null | Self::Bool(_) | Self::Number(_) => 0,
            }
    }
}

fn time(interval: &Interval, kind: Type) -> Cell {
    let text = |time: &Number, way| {
        let nanos = time.to_integer(way);
        let local = civil(nanos)?;
        Some(match kind {
            Type::LocalTime => local.to_string(),
            Type::Date => local.date().to_string(),
            Type::TimeOfDay => local.time().to_string(),
            _ => Timestamp::from_nanosecond(nanos).ok()?.to_string(),
        })
    };
    match text(&interval.estimate, Rounding::Down) {
        None => Cell::Null,
        Some(value) if interval.is_point() => Cell::Text(value),
        Some(value) => Cell::Time(Bounds {
            value,
            low: text(&interval.low, Rounding::Down),
            high: text(&interval.high, Rounding::Up),
        }),
    }
}

/// Rounds an interval to the digits that are worth printing. Bounds are rounded outwards, except that a
/// quotient or root of exact numbers becomes a point.
fn printable(interval: &Interval, divides: bool) -> Bounds<Number> {
    let point =
        |number: Number| Bounds { value: number.clone(), low: Some(number.clone()), high: Some(number) };
    if interval.is_point() {
        return point(interval.low.clone());
    }
    let mut low = interval.low.clone();
    let mut high = interval.high.clone();
    let width = (&high - &low).magnitude();
    let last_place = |number: &Number| Number::last_printed_place(number.magnitude().unwrap_or(0));
    if divides {
        if let Some(number) = interval.printed_point() {
            return point(number);
        }
        low = low.round(last_place(&low), Rounding::Down);
        high = high.round(last_place(&high), Rounding::Up);
    }
    let place = width.map_or_else(|| last_place(&interval.estimate), |width| width - ESTIMATE_DIGITS);
    let place = if divides { place.max(last_place(&interval.estimate)) } else { place };
    let Interval { low, estimate, high } =
        Interval::new(low, interval.estimate.round(place, Rounding::Nearest), high);
    Bounds {
        value: estimate,
        low: Some(low).filter(Number::is_finite),
        high: Some(high).filter(Number::is_finite),
    }
}

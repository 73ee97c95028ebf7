//! One cell of an answer, and how a value is rounded to become one.

use jiff::Timestamp;
use weir_cdm::decimal::Rounding;

use crate::interval::Interval;
use crate::number::Number;
use crate::value::{Known, Type, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Bool(bool),
    /// A dimension, a state, or a time that is known exactly.
    Text(String),
    /// Lengths of time are seconds.
    Number(Bounds<Number>),
    /// A time that is not known exactly, in RFC 3339.
    Time(Bounds<String>),
    /// Text, or `false` and `true`, of which one is right.
    OneOf(Vec<String>),
}

/// An estimate, and ends between which the truth lies. An unbounded end is `None`.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds<T> {
    pub value: T,
    pub low: Option<T>,
    pub high: Option<T>,
}

impl<T: PartialEq> Bounds<T> {
    pub fn is_exact(&self) -> bool {
        self.low.is_some() && self.low == self.high
    }
}

/// An estimate keeps this many digits below the size of its interval's width.
const ESTIMATE_DIGITS: i32 = 7;

impl Cell {
    /// `divides` says that the bounds may stand for digits that never end.
    pub(crate) fn new(value: &Value, kind: Type, divides: bool) -> Self {
        match (&value.known, kind) {
            (Known::Null | Known::Any, _) => Self::Null,
            (Known::Text(words), _) if words.len() == 1 => Self::Text(words[0].to_string()),
            (Known::Text(words), _) => Self::OneOf(words.iter().map(|word| word.to_string()).collect()),
            (Known::Truth { yes: true, no: true }, _) => Self::OneOf(vec!["false".into(), "true".into()]),
            (Known::Truth { yes, .. }, _) => Self::Bool(*yes),
            (Known::Number(interval), Type::Time) => time(interval),
            (Known::Number(interval), Type::Span) => {
                Self::Number(printable(&interval.map(|end| end * &Number::new(1, -9)), divides))
            }
            (Known::Number(interval), _) => Self::Number(printable(interval, divides)),
        }
    }

    /// `high - low`, with times in seconds. Nothing if it is unbounded or one of several words.
    pub fn width(&self) -> Option<Number> {
        let seconds = |text: &Option<String>| {
            Some(Number::new(text.as_ref()?.parse::<Timestamp>().ok()?.as_nanosecond(), -9))
        };
        match self {
            Self::Null | Self::Bool(_) | Self::Text(_) => Some(Number::ZERO),
            Self::Number(bounds) => Some(bounds.high.as_ref()? - bounds.low.as_ref()?),
            Self::Time(bounds) => Some(&seconds(&bounds.high)? - &seconds(&bounds.low)?),
            Self::OneOf(_) => None,
        }
    }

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

fn time(interval: &Interval) -> Cell {
    let text = |time: &Number, way| Some(Timestamp::from_nanosecond(time.to_integer(way)).ok()?.to_string());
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

fn printable(interval: &Interval, divides: bool) -> Bounds<Number> {
    let point =
        |number: Number| Bounds { value: number.clone(), low: Some(number.clone()), high: Some(number) };
    if interval.is_point() {
        return point(interval.low.clone());
    }
    let (mut low, mut high) = (interval.low.clone(), interval.high.clone());
    let width = (&high - &low).magnitude();
    let last_place = |number: &Number| Number::last_printed_place(number.magnitude().unwrap_or(0));
    if divides {
        // Bounds that agree well beyond the printed digits differ only by having been cut off.
        if width.is_some_and(|width| width < last_place(&low) - 2) && !interval.holds_zero() {
            return point(low.round(last_place(&low), Rounding::Nearest));
        }
        (low, high) =
            (low.round(last_place(&low), Rounding::Down), high.round(last_place(&high), Rounding::Up));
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

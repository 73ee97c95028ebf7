//! SQL values under uncertainty. Successive readings are merged, within a tolerance, and stored as a range. A
//! [`Value`] is therefore the set of values that an expression may have, and a [`Truth`] is the set of outcomes
//! that a condition may have.

use std::num::NonZeroU32;
use std::rc::Rc;

use crate::interval::Interval;
use crate::number::Number;

/// An SQL type. Times and durations are numbers of nanoseconds, and differ from numbers only in how they are
/// parsed and shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Number,
    Text,
    Time,
    /// What a wall clock shows, counted as if the clock were that of UTC.
    LocalTime,
    /// A local time that is a midnight.
    Date,
    /// The nanoseconds since midnight.
    TimeOfDay,
    Duration,
    Boolean,
}

impl Type {
    /// Returns whether the type is an instant, a local time or a date. These compare with each other as in UTC.
    pub fn is_on_calendar(self) -> bool {
        matches!(self, Self::Time | Self::LocalTime | Self::Date)
    }

    /// Returns the name that error messages and `DESCRIBE` use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Text => "text",
            Self::Time => "time",
            Self::LocalTime => "local time",
            Self::Date => "date",
            Self::TimeOfDay => "time of day",
            Self::Duration => "interval",
            Self::Boolean => "boolean",
        }
    }
}

/// The values that an expression may have.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub known: ValueSet,
    /// Whether NULL is among the possible values.
    pub nullable: bool,
    /// Set if the value is the time of one reading. It tells the order of readings whose times overlap.
    pub place: Option<ReadingPlace>,
}

/// A reading's place among some whose times never fall.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadingPlace {
    /// The number that the running query has given to those readings.
    pub sequence: NonZeroU32,
    pub row: u32,
}

/// The possible values other than NULL.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueSet {
    /// There are none: the value is certainly NULL.
    Null,
    /// Any value is possible, as for a column that has not been read yet.
    Any,
    /// A number, time or duration within the interval.
    Number(Interval),
    /// One of these texts, which are sorted and distinct.
    Text(Rc<[Rc<str>]>),
    /// A boolean, which may be true if `yes` is set and may be false if `no` is set.
    Truth { yes: bool, no: bool },
}

/// The outcomes that a condition may have. Each field is set if that outcome is possible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truth {
    pub yes: bool,
    pub no: bool,
    pub null: bool,
}

/// One definite value, by which rows can be grouped or sorted. NULL sorts last, as in PostgreSQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar {
    Truth(bool),
    Number(Number),
    Text(Rc<str>),
    Null,
}

impl Value {
    pub const NULL: Self = Self { known: ValueSet::Null, nullable: true, place: None };
    pub const ANY: Self = Self { known: ValueSet::Any, nullable: true, place: None };

    pub fn number(number: impl Into<Number>) -> Self {
        Interval::point(number.into()).into()
    }

    pub fn text(text: &str) -> Self {
        Self::one_of(vec![text.into()])
    }

    /// Returns a value that is one of the texts, or NULL if there are none.
    pub fn one_of(mut words: Vec<Rc<str>>) -> Self {
        words.sort();
        words.dedup();
        if words.is_empty() {
            Self::NULL
        } else {
            Self { known: ValueSet::Text(words.into()), nullable: false, place: None }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.known, ValueSet::Null)
    }

    /// Adds NULL to the possible values if `nullable` is set.
    pub fn or_null(mut self, nullable: bool) -> Self {
        self.nullable |= nullable;
        self
    }

    pub fn interval(&self) -> Option<&Interval> {
        if let ValueSet::Number(interval) = &self.known { Some(interval) } else { None }
    }

    /// Returns whether only one value is possible.
    pub fn is_settled(&self) -> bool {
        match &self.known {
            ValueSet::Null => true,
            ValueSet::Any => false,
            ValueSet::Number(interval) => !self.nullable && interval.is_point(),
            ValueSet::Text(words) => !self.nullable && words.len() == 1,
            ValueSet::Truth { yes, no } => !self.nullable && yes != no,
        }
    }

    /// Returns the value with an interval replaced by its estimate.
    pub fn at_estimate(&self) -> Self {
        self.interval().map_or_else(|| self.clone(), |interval| Self::number(interval.estimate.clone()))
    }

    /// Returns the union of two sets of possible values. A number keeps the estimate of `self`.
    pub fn either(&self, other: &Self) -> Self {
        let known = match (&self.known, &other.known) {
            (ValueSet::Null, known) | (known, ValueSet::Null) => known.clone(),
            (ValueSet::Number(left), ValueSet::Number(right)) => ValueSet::Number(left.hull(right)),
            (ValueSet::Text(left), ValueSet::Text(right)) => {
                Self::one_of([&left[..], &right[..]].concat()).known
            }
            (ValueSet::Truth { yes, no }, ValueSet::Truth { yes: also_yes, no: also_no }) => {
                ValueSet::Truth { yes: yes | also_yes, no: no | also_no }
            }
            _ => ValueSet::Any,
        };
        Self { known, nullable: self.nullable || other.nullable, place: None }
    }

    /// Returns the outcomes that the value may have as a condition.
    pub fn truth(&self) -> Truth {
        match self.known {
            ValueSet::Null => Truth { yes: false, no: false, null: true },
            ValueSet::Truth { yes, no } => Truth { yes, no, null: self.nullable },
            _ => Truth { yes: true, no: true, null: self.nullable },
        }
    }

    /// Returns about how much memory the value takes.
    pub fn bytes(&self) -> usize {
        let texts = if let ValueSet::Text(words) = &self.known { &words[..] } else { &[] };
        size_of::<Self>() + texts.iter().map(|text| text.len()).sum::<usize>()
    }

    /// Returns the only value that is possible, or `None` if there are several.
    pub fn only_scalar(&self) -> Option<Scalar> {
        let [only] = <[Scalar; 1]>::try_from(self.scalars()?).ok()?;
        Some(only)
    }

    /// Lists every possible value. Returns `None` if they cannot be listed, as for a range of numbers. A quotient of exact
    /// numbers counts as the one that is printed for it.
    pub fn scalars(&self) -> Option<Vec<Scalar>> {
        let mut scalars = match &self.known {
            ValueSet::Null => Vec::new(),
            ValueSet::Number(interval) => vec![Scalar::Number(interval.printed_point()?)],
            ValueSet::Any => return None,
            ValueSet::Text(words) => words.iter().cloned().map(Scalar::Text).collect(),
            ValueSet::Truth { yes, no } => {
                let mut scalars = Vec::new();
                if *no {
                    scalars.push(Scalar::Truth(false));
                }
                if *yes {
                    scalars.push(Scalar::Truth(true));
                }
                scalars
            }
        };
        if self.nullable {
            scalars.push(Scalar::Null);
        }
        Some(scalars)
    }
}

impl Scalar {
    /// Returns about how much memory the value takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

impl Truth {
    /// Returns the outcome of a condition that is known to be true or known to be false.
    pub fn of(holds: bool) -> Self {
        Self { yes: holds, no: !holds, null: false }
    }

    /// Returns whether the condition is certainly true.
    pub fn is_certain(self) -> bool {
        self.yes && !self.no && !self.null
    }

    pub fn not(self) -> Self {
        Self { yes: self.no, no: self.yes, null: self.null }
    }

    /// Returns the possible outcomes of SQL's three-valued AND.
    pub fn and(self, other: Self) -> Self {
        Self {
            yes: self.yes && other.yes,
            no: self.no || other.no,
            null: (self.null && (other.yes || other.null)) || (other.null && self.yes),
        }
    }
}

impl From<Truth> for Value {
    fn from(Truth { yes, no, null }: Truth) -> Self {
        if yes || no {
            Self { known: ValueSet::Truth { yes, no }, nullable: null, place: None }
        } else {
            Self::NULL
        }
    }
}

impl From<Interval> for Value {
    fn from(interval: Interval) -> Self {
        Self { known: ValueSet::Number(interval), nullable: false, place: None }
    }
}

impl From<&Scalar> for Value {
    fn from(scalar: &Scalar) -> Self {
        match scalar {
            Scalar::Truth(holds) => Truth::of(*holds).into(),
            Scalar::Number(number) => Self::number(number.clone()),
            Scalar::Text(text) => Self::one_of(vec![text.clone()]),
            Scalar::Null => Self::NULL,
        }
    }
}

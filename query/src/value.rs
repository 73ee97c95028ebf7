//! What is known of one SQL value: the set of values that it may have.

use std::rc::Rc;

use crate::interval::Interval;
use crate::number::Number;

/// Times and spans are numbers of nanoseconds, and differ from numbers only in how they are read and shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Number,
    Text,
    Time,
    Span,
    Truth,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Text => "text",
            Self::Time => "time",
            Self::Span => "interval",
            Self::Truth => "boolean",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub known: Known,
    /// It may also be NULL.
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Known {
    Null,
    /// Anything: a column that has not been read yet.
    Any,
    Number(Interval),
    /// One of these, which are sorted.
    Text(Rc<[Rc<str>]>),
    Truth {
        yes: bool,
        no: bool,
    },
}

/// The outcomes that a condition may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truth {
    pub yes: bool,
    pub no: bool,
    pub null: bool,
}

/// One value of a grouping column. NULL sorts last, as in PostgreSQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Truth(bool),
    Number(Number),
    Text(Rc<str>),
    Null,
}

impl Value {
    pub const NULL: Self = Self { known: Known::Null, nullable: true };
    pub const ANY: Self = Self { known: Known::Any, nullable: true };

    pub fn number(number: impl Into<Number>) -> Self {
        Interval::point(number.into()).into()
    }

    pub fn text(text: &str) -> Self {
        Self::one_of(vec![text.into()])
    }

    pub fn one_of(mut words: Vec<Rc<str>>) -> Self {
        words.sort();
        words.dedup();
        if words.is_empty() { Self::NULL } else { Self { known: Known::Text(words.into()), nullable: false } }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.known, Known::Null)
    }

    pub fn or_null(mut self, nullable: bool) -> Self {
        self.nullable |= nullable;
        self
    }

    pub fn interval(&self) -> Option<&Interval> {
        if let Known::Number(interval) = &self.known { Some(interval) } else { None }
    }

    /// Whether only one value is possible.
    pub fn is_settled(&self) -> bool {
        match &self.known {
            Known::Null => true,
            Known::Any => false,
            Known::Number(interval) => !self.nullable && interval.is_point(),
            Known::Text(words) => !self.nullable && words.len() == 1,
            Known::Truth { yes, no } => !self.nullable && yes != no,
        }
    }

    /// The value is this one or the other. The estimate stays this one's.
    pub fn either(&self, other: &Self) -> Self {
        let known = match (&self.known, &other.known) {
            (Known::Null, known) | (known, Known::Null) => known.clone(),
            (Known::Number(left), Known::Number(right)) => Known::Number(left.hull(right)),
            (Known::Text(left), Known::Text(right)) => Self::one_of([&left[..], &right[..]].concat()).known,
            (Known::Truth { yes, no }, Known::Truth { yes: also_yes, no: also_no }) => {
                Known::Truth { yes: yes | also_yes, no: no | also_no }
            }
            _ => Known::Any,
        };
        Self { known, nullable: self.nullable || other.nullable }
    }

    pub fn truth(&self) -> Truth {
        match self.known {
            Known::Null => Truth { yes: false, no: false, null: true },
            Known::Truth { yes, no } => Truth { yes, no, null: self.nullable },
            _ => Truth { yes: true, no: true, null: self.nullable },
        }
    }

    /// Every value that it may have, unless they are a range of numbers.
    pub fn parts(&self) -> Option<Vec<Part>> {
        let mut parts = match &self.known {
            Known::Null => Vec::new(),
            Known::Number(interval) if interval.is_point() => vec![Part::Number(interval.low.clone())],
            Known::Any | Known::Number(_) => return None,
            Known::Text(words) => words.iter().cloned().map(Part::Text).collect(),
            Known::Truth { yes, no } => {
                [no.then_some(false), yes.then_some(true)].into_iter().flatten().map(Part::Truth).collect()
            }
        };
        parts.extend(self.nullable.then_some(Part::Null));
        Some(parts)
    }
}

impl Truth {
    pub fn of(holds: bool) -> Self {
        Self { yes: holds, no: !holds, null: false }
    }

    pub fn is_certain(self) -> bool {
        self.yes && !self.no && !self.null
    }

    pub fn not(self) -> Self {
        Self { yes: self.no, no: self.yes, null: self.null }
    }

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
        if yes || no { Self { known: Known::Truth { yes, no }, nullable: null } } else { Self::NULL }
    }
}

impl From<Interval> for Value {
    fn from(interval: Interval) -> Self {
        Self { known: Known::Number(interval), nullable: false }
    }
}

impl From<&Part> for Value {
    fn from(part: &Part) -> Self {
        match part {
            Part::Truth(holds) => Truth::of(*holds).into(),
            Part::Number(number) => Self::number(number.clone()),
            Part::Text(text) => Self::one_of(vec![text.clone()]),
            Part::Null => Self::NULL,
        }
    }
}

//! `count`, `sum`, `avg`, `min` and `max` of values of which some only possibly count.

use crate::aggregate::portion::Volume;
use crate::interval::Interval;
use crate::number::Number;
use crate::plan::Function;
use crate::value::Value;

/// The total of some values that certainly count, and of some that may.
#[derive(Clone, Default)]
pub struct Total {
    sure: Option<Values>,
    optional: Option<Values>,
}

/// One or more values.
#[derive(Clone)]
struct Values {
    count: i128,
    sum: Interval,
    least: Interval,
    greatest: Interval,
}

/// Applies `pick`, which is the minimum or the maximum, to each pair of ends.
fn extreme(
    left: &Interval,
    right: &Interval,
    pick: for<'n> fn(&'n Number, &'n Number) -> &'n Number,
) -> Interval {
    Interval {
        low: pick(&left.low, &right.low).clone(),
        estimate: pick(&left.estimate, &right.estimate).clone(),
        high: pick(&left.high, &right.high).clone(),
    }
}

fn merged(left: Option<Values>, right: Option<&Values>) -> Option<Values> {
    let (Some(left), Some(right)) = (&left, right) else { return left.or_else(|| right.cloned()) };
    Some(Values {
        count: left.count + right.count,
        sum: left.sum.plus(&right.sum),
        least: extreme(&left.least, &right.least, |one, other| one.min(other)),
        greatest: extreme(&left.greatest, &right.greatest, |one, other| one.max(other)),
    })
}

impl Values {
    /// Returns an interval that holds each value.
    fn band(&self) -> Interval {
        Interval::new(self.least.low.clone(), self.mean().estimate, self.greatest.high.clone())
    }

    fn mean(&self) -> Interval {
        self.sum.over(&Interval::point(self.count.into()))
    }

    /// Returns the number of the values that count, if each is as likely to as not.
    fn some_count(&self) -> Interval {
        Volume::exactly(self.count).doubted_if(true).interval()
    }
}

impl Total {
    /// Returns the total of one value. Text is only ever counted.
    pub fn of(value: &Value, exists: bool) -> Self {
        let interval = value.interval().cloned().unwrap_or_default();
        let values = Values { count: 1, sum: interval.clone(), least: interval.clone(), greatest: interval };
        let total = Self { sure: Some(values).filter(|_| !value.is_null()), optional: None };
        if exists && !value.nullable { total } else { total.doubted() }
    }

    /// Returns the same values, of which none is certain to count.
    pub fn doubted(self) -> Self {
        Self { sure: None, optional: merged(self.sure, self.optional.as_ref()) }
    }

    pub fn add(&mut self, other: &Self) {
        self.sure = merged(self.sure.take(), other.sure.as_ref());
        self.optional = merged(self.optional.take(), other.optional.as_ref());
    }

    /// Returns the result of a function that [`Function::is_totalled`].
    pub fn result(&self, function: &Function) -> Value {
        let Self { sure, optional } = self;
        let sure_count = Interval::point(sure.as_ref().map_or(0, |sure| sure.count).into());
        let interval = match (function, sure, optional) {
            (Function::Count, _, None) => return sure_count.into(),
            (Function::Count, _, Some(optional)) => return sure_count.plus(&optional.some_count()).into(),
            (_, None, None) => return Value::NULL,
            (Function::Sum, Some(sure), None) => sure.sum.clone(),
            (Function::Sum, _, Some(optional)) => {
                let sure = sure.as_ref().map(|sure| sure.sum.clone()).unwrap_or_default();
                sure.plus(&optional.band().times(&optional.some_count()))
            }
            (_, None, Some(optional)) => optional.band(),
            (Function::Min, Some(sure), optional) => Interval {
                low: optional
                    .iter()
                    .fold(&sure.least.low, |low, optional| low.min(&optional.least.low))
                    .clone(),
                ..sure.least.clone()
            },
            (Function::Max, Some(sure), optional) => Interval {
                high: optional
                    .iter()
                    .fold(&sure.greatest.high, |high, optional| high.max(&optional.greatest.high))
                    .clone(),
                ..sure.greatest.clone()
            },
            (_, Some(sure), None) => sure.mean(),
            // The mean moves furthest if all the optional values count, and lie at one end of their band.
            (_, Some(sure), Some(optional)) => {
                let all = sure.sum.plus(&optional.band().times(&Interval::point(optional.count.into())));
                sure.mean().hull(&all.over(&Interval::point((sure.count + optional.count).into())))
            }
        };
        Value::from(interval).or_null(sure.is_none())
    }
}

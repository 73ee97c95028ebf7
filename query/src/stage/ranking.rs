//! What is known of the true order of rows whose sort keys are known only within bounds.
//!
//! The rows are sorted by their estimates. Two of them may truly be the other way round if their keys overlap, unless
//! they are readings of one stored group, whose order is known. SQL leaves the order of rows with equal keys open, so
//! those keep the order that they have here.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::{Range, RangeInclusive};

use crate::error::{Result, invalid};
use crate::plan::{SortKey, compare_by};
use crate::value::{ReadingPlace, Scalar, Value, ValueSet};

/// A row's value of one ORDER BY term.
#[derive(Clone)]
pub struct SortValue {
    pub estimate: Scalar,
    /// The possible values that sort first and last, or `None` if the estimate is the only one.
    range: Option<Box<[Scalar; 2]>>,
    place: Option<ReadingPlace>,
}

impl SortValue {
    pub fn new(sort: &SortKey, value: &Value) -> Result<Self> {
        let mut scalars = match (value.scalars(), &value.known) {
            (Some(scalars), _) => scalars,
            (None, ValueSet::Number(interval)) => [&interval.estimate, &interval.low, &interval.high]
                .map(|number| Scalar::Number(number.clone()))
                .into_iter()
                .chain(value.nullable.then_some(Scalar::Null))
                .collect(),
            (None, _) => {
                return invalid(
                    "rows cannot be ordered by text that is made from an interval; order by the number",
                );
            }
        };
        let estimate = scalars[0].clone();
        scalars.sort_by(|left, right| sort.compare(left, right));
        let range =
            (scalars.len() > 1).then(|| Box::new([scalars[0].clone(), scalars[scalars.len() - 1].clone()]));
        Ok(Self { estimate, range, place: value.place.filter(|_| !value.nullable) })
    }

    /// Returns the values of the terms, evaluated on a row's slots.
    pub fn of_slots(order: &[SortKey], slots: &[Value]) -> Result<Vec<Self>> {
        order.iter().map(|sort| Self::new(sort, &sort.expr.eval(slots))).collect()
    }

    pub fn earliest(&self) -> &Scalar {
        self.range.as_deref().map_or(&self.estimate, |[earliest, _]| earliest)
    }

    pub fn latest(&self) -> &Scalar {
        self.range.as_deref().map_or(&self.estimate, |[_, latest]| latest)
    }

    pub fn may_be_null(&self) -> bool {
        [self.earliest(), self.latest()].contains(&&Scalar::Null)
    }

    pub fn is_exact(&self) -> bool {
        self.range.is_none()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.range.as_deref().map_or(0, size_of_val)
    }
}

/// A row to be ranked.
pub struct Entry<T> {
    pub key: Vec<SortValue>,
    /// Whether the row is certainly among those that are ranked.
    pub certain: bool,
    pub row: T,
}

impl<T> Entry<T> {
    pub fn estimate(&self) -> impl Iterator<Item = &Scalar> + Clone {
        self.key.iter().map(|value| &value.estimate)
    }

    /// Returns a key that sorts no later than the true one.
    pub fn earliest(&self) -> impl Iterator<Item = &Scalar> + Clone {
        self.key.iter().map(SortValue::earliest)
    }

    /// Returns a key that sorts no earlier than the true one.
    pub fn latest(&self) -> impl Iterator<Item = &Scalar> + Clone {
        self.key.iter().map(SortValue::latest)
    }

    pub fn is_exact(&self) -> bool {
        self.key.iter().all(SortValue::is_exact)
    }

    pub fn key_bytes(&self) -> usize {
        size_of::<Self>() + self.key.iter().map(SortValue::bytes).sum::<usize>()
    }
}

/// Rows in the order of their estimates. All indices are into `entries`.
pub struct Ranking<'a, T> {
    pub order: &'a [SortKey],
    pub entries: Vec<Entry<T>>,
    /// For each row, a range around it. The rows before the range certainly precede the row, and those after it certainly
    /// follow. Both ends rise from row to row.
    spans: Vec<Range<usize>>,
    /// The number of certain rows before each index, and in all.
    certain_before: Vec<usize>,
    /// For each row, the one with the latest key of it and those before it.
    latest_so_far: Vec<usize>,
    /// For each row, the one with the earliest key of it and those after it.
    earliest_to_come: Vec<usize>,
    by_ends: OnceCell<ByEnds>,
}

/// The rows in the order of the ends of their keys.
pub struct ByEnds {
    /// The certain rows, by their latest keys.
    pub certain_by_latest: Vec<usize>,
    /// All the rows, by their earliest keys.
    pub by_earliest: Vec<usize>,
}

impl<'a, T> Ranking<'a, T> {
    /// About how much memory a ranking takes for each row, beyond the entry.
    pub const BYTES_PER_ROW: usize = 10 * size_of::<usize>();

    pub fn new(order: &'a [SortKey], mut entries: Vec<Entry<T>>) -> Self {
        entries.sort_by(|left, right| {
            let places = order.iter().zip(left.key.iter().zip(&right.key)).map(|(sort, (left, right))| {
                if sort.descending { right.place.cmp(&left.place) } else { left.place.cmp(&right.place) }
            });
            compare_by(order, left.estimate(), right.estimate())
                .then_with(|| places.fold(Ordering::Equal, Ordering::then))
        });
        let mut certain_before = vec![0];
        for entry in &entries {
            certain_before.push(certain_before[certain_before.len() - 1] + usize::from(entry.certain));
        }
        let latest_so_far = running_best(0..entries.len(), |new, best| {
            compare_by(order, entries[new].latest(), entries[best].latest()).is_gt()
        });
        let mut earliest_to_come = running_best((0..entries.len()).rev(), |new, best| {
            compare_by(order, entries[new].earliest(), entries[best].earliest()).is_lt()
        });
        earliest_to_come.reverse();
        let spans = spans(order, &entries, &latest_so_far);
        Self {
            order,
            entries,
            spans,
            certain_before,
            latest_so_far,
            earliest_to_come,
            by_ends: OnceCell::new(),
        }
    }

    /// Returns the rows whose order relative to this one may be in doubt, and the row itself.
    pub fn span(&self, index: usize) -> Range<usize> {
        self.spans[index].clone()
    }

    /// Returns the number of certain rows in a range, which may be inverted.
    pub fn certain_in(&self, range: Range<usize>) -> usize {
        self.certain_before[range.end].saturating_sub(self.certain_before[range.start])
    }

    /// Returns the first certain row of a range, which may be inverted.
    pub fn first_certain(&self, Range { start, end }: Range<usize>) -> Option<usize> {
        Some(first_in(start..end, |index| self.certain_in(start..index + 1) > 0)).filter(|index| *index < end)
    }

    /// Returns the last certain row of a range, which may be inverted.
    pub fn last_certain(&self, Range { start, end }: Range<usize>) -> Option<usize> {
        let after = first_in(start..end, |index| self.certain_in(index..end) == 0);
        (after > start).then(|| after - 1)
    }

    /// Returns the row that may have the latest key of those up to and including `index`.
    pub fn latest_up_to(&self, index: usize) -> &Entry<T> {
        &self.entries[self.latest_so_far[index]]
    }

    /// Returns the row that may have the earliest key of those from `index` on.
    pub fn earliest_from(&self, index: usize) -> &Entry<T> {
        &self.entries[self.earliest_to_come[index]]
    }

    /// Returns the first index that passes a test which all later ones pass too, or else the number of rows.
    pub fn first_where(&self, test: impl Fn(usize) -> bool) -> usize {
        first_in(0..self.entries.len(), test)
    }

    pub fn by_ends(&self) -> &ByEnds {
        self.by_ends.get_or_init(|| {
            let Self { order, entries, .. } = self;
            let mut by_earliest: Vec<_> = (0..entries.len()).collect();
            let mut certain_by_latest = by_earliest.clone();
            certain_by_latest.retain(|index| entries[*index].certain);
            certain_by_latest
                .sort_by(|left, right| compare_by(order, entries[*left].latest(), entries[*right].latest()));
            by_earliest.sort_by(|left, right| {
                compare_by(order, entries[*left].earliest(), entries[*right].earliest())
            });
            ByEnds { certain_by_latest, by_earliest }
        })
    }

    /// Returns how many of these rows, which are sorted by their latest keys, certainly have a lower key than a row.
    pub fn certainly_lower(&self, rows: &[usize], index: usize) -> usize {
        let own = &self.entries[index];
        rows.partition_point(|other| {
            compare_by(self.order, self.entries[*other].latest(), own.earliest()).is_lt()
        })
    }

    /// Returns how many of these rows, which are sorted by their earliest keys, may compare with a row's key in a way
    /// that passes `test`. The row itself may be among them.
    pub fn possibly(&self, rows: &[usize], index: usize, test: fn(Ordering) -> bool) -> usize {
        let own = &self.entries[index];
        rows.partition_point(|other| {
            test(compare_by(self.order, self.entries[*other].earliest(), own.latest()))
        })
    }

    /// Returns the least and the most rows that truly come before a row.
    pub fn position(&self, index: usize) -> RangeInclusive<usize> {
        let span = self.span(index);
        let (least, most) = (self.certain_in(0..span.start), span.end - 1);
        if span.len() == 1 {
            return least..=most;
        }
        let ByEnds { certain_by_latest, by_earliest } = self.by_ends();
        least.max(self.certainly_lower(certain_by_latest, index))
            ..=most.min(self.possibly(by_earliest, index, Ordering::is_le) - 1)
    }
}

fn first_in(Range { mut start, mut end }: Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if test(middle) {
            end = middle;
        } else {
            start = middle + 1;
        }
    }
    start
}

/// Returns, for each index in turn, the best one so far.
fn running_best(
    indices: impl Iterator<Item = usize>,
    is_better: impl Fn(usize, usize) -> bool,
) -> Vec<usize> {
    let mut all: Vec<usize> = Vec::new();
    for new in indices {
        all.push(all.last().copied().filter(|best| !is_better(new, *best)).unwrap_or(new));
    }
    all
}

/// Returns [`Ranking::spans`] for sorted entries.
fn spans<T>(order: &[SortKey], entries: &[Entry<T>], latest_so_far: &[usize]) -> Vec<Range<usize>> {
    let overlap = |earlier: usize, later: usize| {
        compare_by(order, entries[earlier].latest(), entries[later].earliest()).is_gt()
    };
    if (1..entries.len()).all(|index| !overlap(latest_so_far[index - 1], index)) {
        return (0..entries.len()).map(|index| index..index + 1).collect();
    }
    let chains = chains(order, entries);
    // For each row, the one with the latest key so far among the chains other than that of `latest_so_far`.
    let mut runners_up: Vec<Option<usize>> = vec![None];
    for index in 1..entries.len() {
        let contenders =
            [Some(index), Some(latest_so_far[index - 1]), runners_up[index - 1]].into_iter().flatten();
        let contenders = contenders.filter(|other| chains[*other] != chains[latest_so_far[index]]);
        runners_up.push(
            contenders
                .max_by(|left, right| compare_by(order, entries[*left].latest(), entries[*right].latest())),
        );
    }
    let mut starts: Vec<_> = (0..entries.len())
        .map(|index| {
            first_in(0..index, |earlier| {
                let latest = Some(latest_so_far[earlier]).filter(|latest| chains[*latest] != chains[index]);
                latest.or(runners_up[earlier]).is_some_and(|latest| overlap(latest, index))
            })
        })
        .collect();
    for index in (1..starts.len()).rev() {
        starts[index - 1] = starts[index - 1].min(starts[index]);
    }
    (0..starts.len()).map(|index| starts[index]..starts.partition_point(|start| *start <= index)).collect()
}

/// Numbers the *chains* of sorted entries. The rows of one chain are known to be in their true order, because one term
/// of their keys is the time of successive readings of a stored group, and the other terms are equal.
fn chains<T>(order: &[SortKey], entries: &[Entry<T>]) -> Vec<usize> {
    let mut last_of_chain = BTreeMap::<(usize, NonZeroU32, Vec<&Scalar>), (usize, u32)>::new();
    let mut chain_of = |index: usize| {
        let key = &entries[index].key;
        let (term, place) = key.iter().enumerate().find_map(|(term, value)| Some((term, value.place?)))?;
        let others = key.iter().enumerate().filter(|(other, _)| *other != term);
        let others =
            others.map(|(_, value)| value.is_exact().then_some(&value.estimate)).collect::<Option<_>>()?;
        let (chain, row) = last_of_chain.entry((term, place.sequence, others)).or_insert((index, place.row));
        let follows = if order[term].descending { place.row <= *row } else { place.row >= *row };
        if !follows {
            *chain = index;
        }
        *row = place.row;
        Some(*chain)
    };
    (0..entries.len()).map(|index| chain_of(index).unwrap_or(index)).collect()
}

//! Functions that take or make text. They are applied to each combination of their operands' possible values. If
//! those cannot be listed, or the texts grow too long, the result is [`Value::ANY`].

use std::collections::BTreeSet;

use weir_cdm::decimal::{Decimal, Rounding};

use super::Expr;
use super::calendar::make_time;
use super::outcomes::{MAX_OUTCOMES, combinations, count_combinations, union};
use crate::civil::{civil, nanos};
use crate::format::{self, NumberFormat, TimeFormat};
use crate::number::Number;
use crate::regex::Regex;
use crate::value::{Scalar, Truth, Type, Value};

/// The most bytes in all the texts that a function may give for one row, unless an operand is longer.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// The most bytes that a function may read for one row, over all the combinations of its operands.
const MAX_READ_BYTES: usize = 16 * MAX_TEXT_BYTES;
/// The most bytes of computed text that a regular expression may read for one row.
const MAX_MATCHED_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum TextFunction {
    /// The operator `||`, which is NULL if an operand is.
    Append,
    /// Takes a separator and texts, and leaves out those that are NULL.
    Join,
    Lower,
    Upper,
    Length,
    /// Takes a text and the characters to remove from its ends.
    Trim {
        start: bool,
        end: bool,
    },
    /// Takes a text, a length and the characters to fill it with.
    Pad {
        start: bool,
    },
    Replace,
    Substring,
    Left,
    Right,
    SplitPart,
    /// Takes a text and the part to find in it.
    Position,
    StartsWith,
    /// Computed text may be far longer than stored text, so its result is unknown beyond [`MAX_MATCHED_BYTES`].
    Matches {
        regex: Regex,
        is_computed: bool,
    },
    /// Casts a value of this type to text.
    Print(Type),
    /// Casts text to this type. Text that does not spell such a value becomes NULL.
    Parse(Type),
    PrintNumber(NumberFormat),
    PrintTime(TimeFormat),
    PrintDuration(TimeFormat),
    ParseTime(TimeFormat),
    /// Takes a year, a month, a day, an hour, a minute and seconds.
    MakeTime,
}

impl TextFunction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Append => "concat",
            Self::Join => "concat_ws",
            Self::Lower => "lower",
            Self::Upper => "upper",
            Self::Length => "length",
            Self::Trim { .. } => "trim",
            Self::Pad { start: true } => "lpad",
            Self::Pad { start: false } => "rpad",
            Self::Replace => "replace",
            Self::Matches { .. } => "regexp_like",
            Self::MakeTime => "make_timestamp",
            Self::Substring => "substring",
            Self::Left => "left",
            Self::Right => "right",
            Self::SplitPart => "split_part",
            Self::Position => "strpos",
            Self::StartsWith => "starts_with",
            Self::Print(_) => "text",
            Self::Parse(kind) => kind.name(),
            Self::PrintNumber(_) | Self::PrintTime(_) | Self::PrintDuration(_) => "to_char",
            Self::ParseTime(_) => "to_timestamp",
        }
    }

    pub(super) fn apply(&self, arguments: &[Expr], slots: &[Value]) -> Value {
        union(&self.outcomes(arguments, slots))
    }

    pub(super) fn outcomes(&self, arguments: &[Expr], slots: &[Value]) -> Vec<Value> {
        let lists: Vec<_> = arguments.iter().map(|argument| argument.possible_values(slots)).collect();
        if *self != Self::Join && lists.iter().flatten().any(|list| list[..] == [Scalar::Null]) {
            return vec![Value::NULL];
        }
        let lists = lists.into_iter().collect::<Option<Vec<_>>>();
        let Some(lists) = lists.filter(|lists| count_combinations(lists) <= MAX_OUTCOMES) else {
            return vec![Value::ANY];
        };
        let longest = lists.iter().flatten().map(|operand| text_of(operand).len()).max().unwrap_or(0);
        let readable = match self {
            Self::Matches { is_computed: true, .. } => MAX_MATCHED_BYTES,
            _ => MAX_READ_BYTES.max(longest),
        };
        if count_combinations(&lists) * longest > readable {
            return vec![Value::ANY];
        }
        let mut room = MAX_TEXT_BYTES.max(longest);
        let (mut texts, mut others) = (Vec::new(), Vec::new());
        for operands in combinations(lists) {
            if self.most_bytes(&operands) > room {
                return vec![Value::ANY];
            }
            match self.of(&operands) {
                Some(Scalar::Text(text)) if text.len() > room => return vec![Value::ANY],
                Some(Scalar::Text(text)) => {
                    room -= text.len();
                    texts.push(text);
                }
                other => others.push(Value::from(&other.unwrap_or(Scalar::Null))),
            }
        }
        others.extend((!texts.is_empty()).then(|| Value::one_of(texts)));
        others
    }

    /// Returns about how long the result can be for the functions that can multiply its length, and otherwise 0.
    fn most_bytes(&self, operands: &[Scalar]) -> usize {
        let text = |index: usize| text_of(&operands[index]);
        let total = || operands.iter().map(|operand| text_of(operand).len()).sum::<usize>();
        match self {
            Self::Append => total(),
            Self::Join => total().saturating_add(text(0).len().saturating_mul(operands.len())),
            Self::Replace if !text(1).is_empty() => {
                let growth = text(2).len().saturating_sub(text(1).len());
                text(0).len().saturating_add(text(0).matches(text(1)).count().saturating_mul(growth))
            }
            Self::Pad { .. } => match &operands[1] {
                Scalar::Number(length) => {
                    length.to_integer(Rounding::Nearest).clamp(0, i32::MAX.into()) as usize
                }
                _ => 0,
            },
            _ => 0,
        }
    }

    /// Applies the function to definite values. `None` is NULL.
    fn of(&self, operands: &[Scalar]) -> Option<Scalar> {
        let strict = if *self == Self::Join { &operands[..1] } else { operands };
        if strict.contains(&Scalar::Null) {
            return None;
        }
        let text = |index: usize| text_of(&operands[index]);
        let number = |index: usize| match operands.get(index) {
            Some(Scalar::Number(number)) => Some(number),
            _ => None,
        };
        let whole = |index: usize| Some(i128::from(number(index)?.to_time(Rounding::Nearest)));
        let length = || text(0).chars().count() as i128;
        let characters = |from: i128, to: i128| {
            let [from, to] = [from, to].map(|position| position.clamp(0, length()) as usize);
            text(0).chars().take(to).skip(from).collect::<String>()
        };
        let result = match self {
            Self::Append => operands.iter().map(text_of).collect(),
            Self::Join => {
                let present = operands[1..].iter().filter(|operand| **operand != Scalar::Null);
                present.map(text_of).collect::<Vec<_>>().join(text(0))
            }
            Self::Lower => change_case(text(0), char::to_lowercase),
            Self::Upper => change_case(text(0), char::to_uppercase),
            Self::Length => return Some(Scalar::Number(length().into())),
            Self::Trim { start, end } => {
                let listed: BTreeSet<_> = text(1).chars().collect();
                let unwanted = |character: char| listed.contains(&character);
                let rest = if *start { text(0).trim_start_matches(unwanted) } else { text(0) };
                if *end { rest.trim_end_matches(unwanted) } else { rest }.to_owned()
            }
            Self::Pad { start } => {
                let missing = usize::try_from(whole(1)? - length()).unwrap_or(0);
                let filling: String = text(2).chars().cycle().take(missing).collect();
                let kept = characters(0, whole(1)?);
                if *start { filling + &kept } else { kept + &filling }
            }
            Self::Replace if text(1).is_empty() => text(0).to_owned(),
            Self::Replace => text(0).replace(text(1), text(2)),
            Self::Substring => match whole(2) {
                Some(..0) => return None,
                Some(count) => characters(whole(1)? - 1, whole(1)? - 1 + count),
                None => characters(whole(1)? - 1, length()),
            },
            Self::Left => {
                characters(0, whole(1).map(|count| if count < 0 { length() + count } else { count })?)
            }
            Self::Right => {
                characters(whole(1).map(|count| if count < 0 { -count } else { length() - count })?, length())
            }
            Self::SplitPart => split_part(text(0), text(1), whole(2)?)?.to_owned(),
            Self::Position => {
                let position = text(0).find(text(1)).map_or(0, |byte| text(0)[..byte].chars().count() + 1);
                return Some(Scalar::Number((position as i128).into()));
            }
            Self::StartsWith => return Some(Scalar::Truth(text(0).starts_with(text(1)))),
            Self::Matches { regex, .. } => return Some(Scalar::Truth(regex.matches(text(0)))),
            Self::Print(kind) => match &operands[0] {
                Scalar::Number(number) => format::print(number, *kind)?,
                Scalar::Truth(holds) => holds.to_string(),
                other => text_of(other).to_owned(),
            },
            Self::Parse(kind) => return parse(text(0), *kind)?.scalars()?.pop(),
            Self::PrintNumber(format) => format.print(number(0)?),
            Self::PrintTime(format) => format.print(civil(nanos(number(0)?)?)?),
            Self::PrintDuration(format) => format.print_duration(number(0)?.to_integer(Rounding::Nearest)),
            Self::MakeTime => {
                let fields = [whole(0)?, whole(1)?, whole(2)?, whole(3)?, whole(4)?];
                return Some(Scalar::Number(make_time(fields, number(5)?)?.into()));
            }
            Self::ParseTime(format) => return Some(Scalar::Number(format.parse(text(0))?.into())),
        };
        Some(Scalar::Text(result.into()))
    }
}

fn text_of(scalar: &Scalar) -> &str {
    if let Scalar::Text(text) = scalar { text } else { "" }
}

/// Changes the case of each character. One that would become several, as `ß` would, stays as it is in PostgreSQL.
fn change_case<I: ExactSizeIterator<Item = char>>(text: &str, change: fn(char) -> I) -> String {
    let changed = |character| change(character).next().filter(|_| change(character).len() == 1);
    text.chars().map(|character| changed(character).unwrap_or(character)).collect()
}

/// Returns the part at `position`, which counts from 1, or from the end if it is negative.
fn split_part<'a>(text: &'a str, separator: &str, position: i128) -> Option<&'a str> {
    let parts: Vec<_> = if separator.is_empty() { vec![text] } else { text.split(separator).collect() };
    let index = if position < 0 { parts.len() as i128 + position } else { position - 1 };
    let part = usize::try_from(index).ok().and_then(|index| parts.get(index).copied());
    (position != 0).then(|| part.unwrap_or(""))
}

/// Reads text as a value of a type.
pub fn parse(text: &str, kind: Type) -> Option<Value> {
    let text = text.trim();
    let number: Number = match kind {
        Type::Text => return Some(Value::text(text)),
        Type::Boolean => {
            return match text.to_lowercase().as_str() {
                "t" | "true" | "y" | "yes" | "on" | "1" => Some(Truth::of(true).into()),
                "f" | "false" | "n" | "no" | "off" | "0" => Some(Truth::of(false).into()),
                _ => None,
            };
        }
        Type::Number => text.parse::<Decimal>().ok()?.into(),
        Type::Time => crate::timestamp::parse_timestamp(text)?.into(),
        Type::LocalTime => format::parse_local_time(text)?.into(),
        Type::Date => {
            let time = format::parse_local_time(text)?;
            (time - time.rem_euclid(weir_cdm::time::DAY.into())).into()
        }
        Type::TimeOfDay => format::parse_time_of_day(text)?.into(),
        Type::Duration => format::CalendarInterval::parse(text)?.fixed_nanos()?.into(),
    };
    Some(Value::number(number))
}

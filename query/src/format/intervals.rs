//! Reads the text of an INTERVAL: `1 year 2 months`, `1h30m`, `-1 day 02:00:00`, `3 days ago` or `P1DT2H`.

use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};
use weir_cdm::units::Span;

use crate::number::Number;
use crate::rounding::Direction;

/// A length of time in the three parts that PostgreSQL keeps. Each has its own sign.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CalendarInterval {
    pub months: i64,
    pub days: i64,
    pub nanos: i64,
}

impl CalendarInterval {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        if text.trim_start_matches(['-', '+']).starts_with('p') {
            return Self::parse_iso(&text);
        }
        let (text, sign) = text.strip_suffix("ago").map_or((&*text, 1_i64), |rest| (rest, -1));
        let mut rest = text.trim_start_matches('@').trim();
        let mut interval = (!rest.is_empty()).then(Self::default)?;
        let mut term_sign = sign;
        while !rest.is_empty() {
            if let Some(unsigned) = rest.strip_prefix(['-', '+']) {
                term_sign = if rest.starts_with('-') { -sign } else { sign };
                rest = unsigned.trim_start();
            }
            let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.' || c == ':');
            let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
            if amount.contains(':') && unit.is_empty() {
                interval.add(&Number::from(parse_clock(amount)? * i128::from(term_sign)), "ns")?;
            } else if unit.is_empty() && !after.is_empty() {
                return None;
            } else {
                interval.add(&(&Number::from(amount.parse::<Decimal>().ok()?) * &term_sign.into()), unit)?;
            }
            rest = after.trim_start_matches([' ', ',']);
            // A sign covers a compact group such as `-1h30m`, but not the terms after a space.
            if rest.len() < after.len() {
                term_sign = sign;
            }
        }
        Some(interval)
    }

    fn parse_iso(text: &str) -> Option<Self> {
        let span = jiff::fmt::temporal::SpanParser::new().parse_span(text).ok()?;
        let clock = span.years(0).months(0).weeks(0).days(0);
        Some(Self {
            months: i64::from(span.get_years()) * 12 + i64::from(span.get_months()),
            days: i64::from(span.get_weeks()) * 7 + i64::from(span.get_days()),
            nanos: jiff::SignedDuration::try_from(clock).ok()?.as_nanos().try_into().ok()?,
        })
    }

    /// Adds an amount of a unit. A fraction of a month or a day is passed on to the next smaller part.
    fn add(&mut self, amount: &Number, unit: &str) -> Option<()> {
        let times = |factor: i64| amount * &factor.into();
        let years =
            |years: i64| (Direction::Nearest.round(&times(12 * years), 0), Number::ZERO, Number::ZERO);
        let (months, days, nanos) = match unit {
            "century" | "centuries" => years(100),
            "decade" | "decades" => years(10),
            "y" | "yr" | "yrs" | "year" | "years" => years(1),
            "mo" | "mos" | "mon" | "mons" | "month" | "months" => (times(1), Number::ZERO, Number::ZERO),
            "w" | "week" | "weeks" => (Number::ZERO, times(7), Number::ZERO),
            "d" | "day" | "days" => (Number::ZERO, times(1), Number::ZERO),
            "" => (Number::ZERO, Number::ZERO, times(SECOND)),
            "ns" => (Number::ZERO, Number::ZERO, times(1)),
            _ => (Number::ZERO, Number::ZERO, times(format!("1{unit}").parse::<Span>().ok()?.nanos())),
        };
        let add_whole = |part: &mut i64, amount: Number| {
            let whole = Direction::TowardsZero.round(&amount, 0);
            *part = part.checked_add(whole.to_integer(Rounding::Down).try_into().ok()?)?;
            Some(&amount - &whole)
        };
        let rest = add_whole(&mut self.months, months)?;
        let rest = add_whole(&mut self.days, &days + &(&rest * &30_i64.into()))?;
        add_whole(&mut self.nanos, &nanos + &(&rest * &DAY.into())).map(drop)
    }

    /// Returns the days and the nanoseconds together, with days of 24 hours.
    pub fn nanos_besides_months(self) -> i128 {
        i128::from(self.days) * i128::from(DAY) + i128::from(self.nanos)
    }

    /// Returns the length, or `None` if it has months or is over 292 years.
    pub fn fixed_nanos(self) -> Option<i64> {
        self.nanos_besides_months().try_into().ok().filter(|_| self.months == 0)
    }
}

fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !test(character)).unwrap_or(text.len()))
}

/// Reads `H:MM[:SS[.fraction]]`, with any number of hours, as nanoseconds.
pub(super) fn parse_clock(text: &str) -> Option<i128> {
    let mut parts = text.splitn(3, ':');
    let hours: u32 = parts.next()?.parse().ok()?;
    let minutes = parts.next()?.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
    let seconds = Number::from(parts.next().unwrap_or("0").parse::<Decimal>().ok()?);
    let nanos = (&seconds * &SECOND.into()).to_integer(Rounding::Nearest);
    (0..MINUTE.into())
        .contains(&nanos)
        .then(|| i128::from(hours) * i128::from(HOUR) + i128::from(minutes) * i128::from(MINUTE) + nanos)
}

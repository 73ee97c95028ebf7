//! The patterns of `to_char` for numbers, such as `FM9,990.00`.

use crate::error::{Result, unsupported};
use crate::number::Number;

const MAX_PATTERN_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct NumberFormat {
    /// `FM`, which drops padding and the trailing zeros that stand for a `9`.
    compact: bool,
    /// The digits and commas before the point. It is `None` if there may be any number of digits.
    whole: Option<String>,
    /// The digits after the point, if there is one.
    fraction: Option<String>,
}

impl NumberFormat {
    pub fn new(pattern: &str) -> Result<Self> {
        let upper = pattern.to_uppercase().replace('D', ".").replace('G', ",");
        let digits = upper.trim_start_matches("FM");
        let (whole, fraction) = digits.split_once('.').map_or((digits, None), |(a, b)| (a, Some(b)));
        let is_known = whole.chars().all(|sign| "09,".contains(sign))
            && fraction.unwrap_or("").chars().all(|sign| "09".contains(sign));
        if !is_known || !digits.contains(['0', '9']) || pattern.len() > MAX_PATTERN_BYTES {
            return unsupported(
                format!("the number pattern '{pattern}'"),
                "use up to 100 of 9, 0, a comma and a point, with an optional FM first, as in 'FM990.00'",
            );
        }
        Ok(Self { compact: digits != upper, whole: Some(whole.into()), fraction: fraction.map(Into::into) })
    }

    /// Returns the format of a `NUMERIC` with this many decimals.
    pub fn with_decimals(decimals: usize) -> Self {
        Self { compact: true, whole: None, fraction: Some("0".repeat(decimals)) }
    }

    pub fn decimals(&self) -> usize {
        self.fraction.as_ref().map_or(0, String::len)
    }

    /// Prints a number that has been rounded to [`Self::decimals`].
    pub fn print(&self, number: &Number) -> String {
        let decimals = self.decimals();
        let units = (&number.abs() * &Number::new(1, decimals as i32)).whole_digits();
        let units = format!("{:0>decimals$}", units.trim_start_matches('0'));
        let (whole, fraction) = units.split_at(units.len() - decimals);
        let sign = if number.sign().is_lt() { "-" } else { "" };
        let Some(pattern) = &self.whole else { return format!("{sign}{whole:0>1}.{fraction}") };
        let width = 1 + pattern.len() + self.fraction.as_ref().map_or(0, |digits| digits.len() + 1);
        let places = pattern.replace(',', "");
        let mut text = String::new();
        if whole.len() > places.len() {
            text = pattern.replace(['0', '9'], "#");
            text.extend(self.fraction.as_ref().map(|_| format!(".{}", "#".repeat(decimals))));
        } else {
            let least = places.find('0').map_or(usize::from(decimals == 0), |first| places.len() - first);
            let mut digits = format!("{whole:0>least$}");
            for place in pattern.chars().rev() {
                if !digits.is_empty() {
                    text.insert(0, if place == ',' { ',' } else { digits.pop().unwrap_or('0') });
                }
            }
            if let Some(pattern) = &self.fraction {
                let needed = fraction.trim_end_matches('0').len().max(pattern.trim_end_matches('9').len());
                if self.compact && needed == 0 && text.is_empty() {
                    text.push('0');
                }
                text = format!("{text}.{}", if self.compact { &fraction[..needed] } else { fraction });
            }
        }
        if self.compact { format!("{sign}{text}") } else { format!("{:>width$}", format!("{sign}{text}")) }
    }
}

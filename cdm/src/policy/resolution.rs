//! The policy key `resolution`, which says how far readings may be rounded before they are merged.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{ByMeasure, Policy};
use crate::decimal::Decimal;
use crate::serde_util::from_text_or_number;

/// The largest share of a tolerance that rounding may use, in percent. The rest is left for merging.
const MAX_PERCENTAGE: i64 = 50;

/// How far a measure's readings may be rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// A power of ten, to which finer digits are rounded. Written `0.01`.
    Unit(Decimal),
    /// A fraction of the tolerance, by which a reading is moved at most. Written `"10%"`.
    Share(Decimal),
}

impl Resolution {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let Some(percentage) = text.strip_suffix('%') else {
            return text.parse().map(Self::Unit).map_err(|cause| format!("\"{text}\" is {cause}"));
        };
        match percentage.trim_end().parse::<Decimal>() {
            Ok(number) if number > Decimal::ZERO && number <= Decimal::from(MAX_PERCENTAGE) => {
                Ok(Self::Share(Decimal::new(number.mantissa(), number.exponent() - 2)))
            }
            _ => Err(format!(
                "\"{text}\" is not a share of the tolerance; write one above 0% and up to {MAX_PERCENTAGE}%, such as \"10%\""
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Resolution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "a number such as 0.01, or a share such as \"10%\"", Self::parse)
    }
}

impl Policy {
    /// Returns every entry of the key `resolution`. The field [`Policy::resolution`] has only the units.
    pub fn resolutions(&self) -> &ByMeasure<Resolution> {
        &self.resolutions
    }

    /// Returns how far a measure's readings may be rounded, or `None` if the policy does not say.
    pub fn resolution_of(&self, measure: &str) -> Option<Resolution> {
        match self.resolutions.get(measure) {
            Some(&share @ Resolution::Share(_)) => Some(share),
            _ => self.resolution.get(measure).copied().map(Resolution::Unit),
        }
    }
}

/// Reads the key `resolution`. A share suits any measure, so one that is given alone applies to all.
pub(super) fn read_all<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ByMeasure<Resolution>, D::Error> {
    let table = match toml::Value::deserialize(deserializer)? {
        toml::Value::Table(table) => table,
        share if share.as_str().is_some_and(|text| text.trim_end().ends_with('%')) => {
            toml::Table::from_iter([("*".to_owned(), share)])
        }
        _ => {
            return Err(D::Error::custom(
                "expected a table by measure, as in resolution.temp = 0.01, or a share such as \"10%\"",
            ));
        }
    };
    ByMeasure::from_table(table).map_err(D::Error::custom)
}

/// Reads the key `resolution` for the field [`Policy::resolution`], which cannot hold a share.
pub(super) fn read_units<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByMeasure<Decimal>, D::Error> {
    Ok(read_all(deserializer)?.filter_map(|resolution| match resolution {
        Resolution::Unit(unit) => Some(unit),
        Resolution::Share(_) => None,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(lines: &str) -> Result<Policy, String> {
        Policy::from_toml(&format!("name = 's'\ntopic = 's'\n{lines}")).map_err(|error| error.to_string())
    }

    #[test]
    fn the_closest_entry_decides_between_a_unit_and_a_share() {
        let share = Some(Resolution::Share(Decimal::new(25, -2)));
        let unit = Some(Resolution::Unit(Decimal::ONE));
        let mixed = policy("tolerance.a = 0.5\nresolution = { '*' = 1, 'a*' = '25 %', ab = 1 }").unwrap();
        assert_eq!(["a", "ab", "b"].map(|measure| mixed.resolution_of(measure)), [share, unit, unit]);
        assert_eq!(policy("resolution = '25%'").unwrap().resolution_of("a"), share);
        assert_eq!(policy("").unwrap().resolution_of("a"), None);
    }

    #[test]
    fn a_share_out_of_range_is_refused() {
        for share in ["0%", "-1%", "51%", "some%"] {
            let error = policy(&format!("resolution.a = '{share}'")).unwrap_err();
            assert!(error.contains("up to 50%"), "{error}");
        }
        assert!(policy("resolution = 0.1").unwrap_err().contains("a table by measure"));
    }
}

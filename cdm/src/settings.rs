//! Reading TOML that people typed: config files and policies.

use std::fmt;

use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

/// What is wrong with a config file or a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);

/// The text of a saved config or policy file.
pub fn file_text(bytes: &[u8]) -> Result<String, SettingsError> {
    String::from_utf8(bytes.to_vec())
        .map_err(|_| SettingsError("the file is not UTF-8 text; save it as UTF-8".into()))
}

/// Parses TOML. The error shows the line and, for a wrong key, the keys that exist.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, SettingsError> {
    toml::from_str(text).map_err(|error| SettingsError(error.to_string().trim_end().into()))
}

/// Deserializes a value that may be typed bare (`1.5`) or in quotes (`"1.5%"`).
pub(crate) fn from_text_or_number<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct AsText<F>(&'static str, F);

    impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for AsText<F> {
        type Value = T;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            (self.1)(text).map_err(E::custom)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    deserializer.deserialize_any(AsText(expected, parse))
}

//! A session's settings, as SET changes them and SHOW gives them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::diagnostic::{Diagnostic, Result, Severity, refuse};

/// The most settings that a session may have changed.
const MAX_SETTINGS: usize = 64;
/// The limit on a setting's name and value together.
const MAX_SETTING_BYTES: usize = 512;

/// What SET does with a new value.
#[derive(Clone, Copy)]
enum Rule {
    /// It keeps any value.
    Free,
    /// It refuses every value.
    ReadOnly,
    /// It changes nothing. Unless the value means the same as one of these, a notice gives the reason.
    Fixed {
        synonyms: &'static [&'static str],
        reason: &'static str,
    },
    Encoding,
    Timeout,
    MessageLevel,
}

struct Definition {
    name: &'static str,
    default: &'static str,
    rule: Rule,
    /// Whether the client is told the value when it connects, and whenever it changes.
    is_reported: bool,
}

const fn reported(name: &'static str, default: &'static str, rule: Rule) -> Definition {
    Definition { name, default, rule, is_reported: true }
}

const fn unreported(name: &'static str, default: &'static str, rule: Rule) -> Definition {
    Definition { name, default, rule, is_reported: false }
}

const UTC: Rule = Rule::Fixed {
    synonyms: &["utc", "etc/utc", "gmt", "etc/gmt", "z", "zulu", "0", "+00", "+00:00", "utc+0", "utc0"],
    reason: "Weir's times are always in UTC; convert them with AT TIME ZONE",
};
const ISO_DATES: Rule = Rule::Fixed {
    synonyms: &["iso", "iso, mdy", "iso, dmy", "iso, ymd", "iso,mdy"],
    reason: "Weir has only this style",
};
const INTERVALS: Rule = Rule::Fixed { synonyms: &["postgres"], reason: "Weir has only this style" };
const STRINGS: Rule =
    Rule::Fixed { synonyms: &["on", "true"], reason: "a backslash in a string is always a backslash" };
const ISOLATION: Rule = Rule::Fixed {
    synonyms: &["read committed", "read uncommitted"],
    reason: "each statement reads a snapshot of its own",
};
/// Drivers ask for a transaction that may write whether or not they will, so that gets no notice.
const NO_WRITES: Rule =
    Rule::Fixed { synonyms: &["on", "true", "off", "false"], reason: "Weir's SQL only reads" };

const DEFINITIONS: &[Definition] = &[
    reported("application_name", "", Rule::Free),
    reported("client_encoding", "UTF8", Rule::Encoding),
    reported("DateStyle", "ISO, MDY", ISO_DATES),
    reported("default_transaction_read_only", "on", NO_WRITES),
    reported("in_hot_standby", "off", Rule::ReadOnly),
    reported("integer_datetimes", "on", Rule::ReadOnly),
    reported("IntervalStyle", "postgres", INTERVALS),
    reported("is_superuser", "off", Rule::ReadOnly),
    reported("server_encoding", "UTF8", Rule::ReadOnly),
    reported("server_version", concat!("15.0 (Weir ", env!("CARGO_PKG_VERSION"), ")"), Rule::ReadOnly),
    reported("session_authorization", "", Rule::ReadOnly),
    reported("standard_conforming_strings", "on", STRINGS),
    reported("TimeZone", "UTC", UTC),
    unreported("bytea_output", "hex", Rule::Free),
    unreported("client_min_messages", "notice", Rule::MessageLevel),
    unreported("default_table_access_method", "heap", Rule::Free),
    unreported("default_tablespace", "", Rule::Free),
    unreported("default_transaction_deferrable", "off", Rule::Free),
    unreported("default_transaction_isolation", "read committed", ISOLATION),
    unreported("extra_float_digits", "1", Rule::Free),
    unreported("idle_in_transaction_session_timeout", "0", Rule::Free),
    unreported("jit", "off", Rule::Free),
    unreported("lc_collate", "C", Rule::ReadOnly),
    unreported("lc_ctype", "C", Rule::ReadOnly),
    unreported("lock_timeout", "0", Rule::Free),
    unreported("max_identifier_length", "63", Rule::ReadOnly),
    unreported("max_index_keys", "32", Rule::ReadOnly),
    unreported("search_path", "\"$user\", public", Rule::Free),
    unreported("server_version_num", "150000", Rule::ReadOnly),
    unreported("statement_timeout", "0", Rule::Timeout),
    unreported("transaction_deferrable", "off", Rule::Free),
    unreported("transaction_isolation", "read committed", ISOLATION),
    unreported("transaction_read_only", "on", NO_WRITES),
];

fn definition(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

/// Returns a setting's name as PostgreSQL spells it.
pub fn display_name(name: &str) -> &str {
    definition(name).map_or(name, |definition| definition.name)
}

/// Values by their names in lower case. Savepoints share them until one changes.
type Values = Arc<BTreeMap<String, String>>;

#[derive(Clone, Default)]
pub struct Settings {
    /// What the client chose when it connected, to which RESET returns.
    initial: Values,
    /// What stays when the transaction commits.
    session: Values,
    /// What is in force, including SET LOCAL.
    current: Values,
}

impl Settings {
    /// Returns the settings of a new session, and the notices about them.
    pub fn at_startup(user: &str, parameters: &BTreeMap<String, String>) -> Result<(Self, Vec<Diagnostic>)> {
        let options = parameters.get("options").map(|options| parse_options(options)).unwrap_or_default();
        let named =
            parameters.iter().filter(|(name, _)| !["user", "database", "options"].contains(&name.as_str()));
        let mut settings = Self::default();
        let mut notices = Vec::new();
        for (name, value) in options.iter().chain(named) {
            notices.extend(settings.set(&name.to_lowercase(), Some(value), false)?);
        }
        Arc::make_mut(&mut settings.session).insert("session_authorization".into(), user.into());
        settings.initial = settings.session.clone();
        settings.reset_all();
        Ok((settings, notices))
    }

    /// Sets a setting, or resets it if `value` is `None`. Returns a notice if this does not do what it says.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<Option<Diagnostic>> {
        let Some(value) = value else {
            self.store(name, self.initial.get(name).cloned(), is_local);
            return Ok(None);
        };
        if name.len() + value.len() > MAX_SETTING_BYTES {
            refuse!(
                PROGRAM_LIMIT_EXCEEDED,
                "a setting's name and value may have {MAX_SETTING_BYTES} bytes together"
            );
        }
        let lower_case = value.to_lowercase();
        let mut notice = None;
        match definition(name) {
            Some(Definition { name, default, rule, .. }) => match rule {
                Rule::ReadOnly => refuse!(CANT_CHANGE_RUNTIME_PARAM, "the setting {name} cannot be changed"),
                Rule::Fixed { synonyms, reason } => {
                    let differs = !synonyms.contains(&lower_case.as_str());
                    return Ok(
                        differs.then(|| Diagnostic::notice(format!("{name} stays {default}: {reason}")))
                    );
                }
                // SQL_ASCII asks for the server's bytes as they are.
                Rule::Encoding => match lower_case.replace(['-', '_', '\''], "").as_str() {
                    "utf8" | "unicode" | "sqlascii" => return Ok(None),
                    _ => refuse!(
                        FEATURE_NOT_SUPPORTED,
                        "the encoding {value} is not supported; set client_encoding to UTF8"
                    ),
                },
                Rule::Timeout if parse_timeout(value).is_none() => {
                    refuse!(
                        INVALID_PARAMETER_VALUE,
                        "{name} cannot be \"{value}\"; give milliseconds, or a length such as '5s'"
                    )
                }
                Rule::MessageLevel if parse_level(value).is_none() => {
                    refuse!(
                        INVALID_PARAMETER_VALUE,
                        "{name} cannot be \"{value}\"; give notice, warning or error"
                    )
                }
                Rule::Free | Rule::Timeout | Rule::MessageLevel => {}
            },
            // A name with a dot is the application's own.
            None if name.contains('.') => {}
            None => notice = Some(Diagnostic::notice(format!("the setting {name} has no effect in Weir"))),
        }
        let is_full = |values: &Values| values.len() >= MAX_SETTINGS && !values.contains_key(name);
        if is_full(&self.current) || is_full(&self.session) {
            refuse!(PROGRAM_LIMIT_EXCEEDED, "a session may change {MAX_SETTINGS} settings; RESET some");
        }
        self.store(name, Some(value.into()), is_local);
        Ok(notice)
    }

    fn store(&mut self, name: &str, value: Option<String>, is_local: bool) {
        let session = (!is_local).then_some(&mut self.session);
        for values in session.into_iter().chain([&mut self.current]).map(Arc::make_mut) {
            match &value {
                Some(value) => values.insert(name.into(), value.clone()),
                None => values.remove(name),
            };
        }
    }

    pub fn reset_all(&mut self) {
        self.session = self.initial.clone();
        self.drop_local();
    }

    /// Undoes every SET LOCAL.
    pub fn drop_local(&mut self) {
        self.current = self.session.clone();
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.current.get(name).map(String::as_str).or_else(|| Some(definition(name)?.default))
    }

    /// Returns every setting, by its name in lower case.
    pub fn all(&self) -> BTreeMap<String, String> {
        let defaults = DEFINITIONS.iter().map(|known| (known.name.to_lowercase(), known.default.to_owned()));
        defaults.chain(BTreeMap::clone(&self.current)).collect()
    }

    /// Returns the names and values of which the client is kept informed.
    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let reported = DEFINITIONS.iter().filter(|definition| definition.is_reported);
        // Only names in lower case can be changed.
        reported.map(|known| (known.name, self.current.get(known.name).map_or(known.default, String::as_str)))
    }

    /// Returns `None` if the session has set no limit.
    pub fn statement_timeout(&self) -> Option<Duration> {
        parse_timeout(self.get("statement_timeout")?).filter(|timeout| !timeout.is_zero())
    }

    /// Returns the least severity that the client wants to hear of.
    pub fn min_severity(&self) -> Severity {
        self.get("client_min_messages").and_then(parse_level).unwrap_or(Severity::Notice)
    }
}

/// Parses a number with one of PostgreSQL's units of time, or with none for milliseconds.
fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_seconds = match unit.trim() {
        "us" => 1e-6,
        "" | "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3_600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit_seconds).ok()
}

fn parse_level(text: &str) -> Option<Severity> {
    match text.to_lowercase().trim_end_matches(['1', '2', '3', '4', '5']) {
        "debug" | "log" | "info" | "notice" => Some(Severity::Notice),
        "warning" => Some(Severity::Warning),
        "error" => Some(Severity::Error),
        _ => None,
    }
}

/// Parses the startup parameter `options`, which has words such as `-c name=value` and `--name=value`. A backslash
/// makes a space part of a word.
fn parse_options(options: &str) -> BTreeMap<String, String> {
    // The parameter came as a C string, so it has no NUL of its own.
    let options = options.replace("\\ ", "\0");
    let assignments = options.split_whitespace().filter_map(|word| {
        let (name, value) =
            word.strip_prefix("--").or(word.strip_prefix("-c")).unwrap_or(word).split_once('=')?;
        Some((name.replace('-', "_").replace('\0', " "), value.replace('\0', " ")))
    });
    assignments.collect()
}

#[cfg(test)]
mod tests {
    use super::super::diagnostic::SqlState;
    use super::*;

    #[test]
    fn reset_returns_to_what_the_client_connected_with() {
        let options = r"-c statement_timeout=2s --application-name=my\ tool";
        let parameters = [("options".into(), options.into()), ("TimeZone".into(), "Europe/Oslo".into())];
        let (mut settings, notices) = Settings::at_startup("ada", &parameters.into()).unwrap();
        assert_eq!((notices.len(), settings.get("timezone")), (1, Some("UTC")));
        assert_eq!(settings.get("application_name"), Some("my tool"));
        settings.set("statement_timeout", Some("0"), false).unwrap();
        assert_eq!(settings.statement_timeout(), None);
        settings.set("statement_timeout", None, false).unwrap();
        assert_eq!(settings.statement_timeout(), Some(Duration::from_secs(2)));
    }

    #[test]
    fn wrong_values_are_refused() {
        let code = |name, value| Settings::default().set(name, Some(value), false).unwrap_err().code;
        assert_eq!(code("client_encoding", "LATIN1"), SqlState::FEATURE_NOT_SUPPORTED);
        assert_eq!(code("server_version", "9"), SqlState::CANT_CHANGE_RUNTIME_PARAM);
        for value in ["-1", "soon", "1 week", "", "inf"] {
            assert_eq!(code("statement_timeout", value), SqlState::INVALID_PARAMETER_VALUE, "{value}");
        }
    }

    #[test]
    fn the_number_of_settings_is_limited() {
        let mut settings = Settings::default();
        let accepted =
            (0..200).filter(|index| settings.set(&format!("my.n{index}"), Some("1"), false).is_ok());
        assert_eq!(accepted.count(), MAX_SETTINGS);
    }
}

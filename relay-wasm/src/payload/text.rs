//! Decodes text payloads, and works out what a piece of text means. Devices often send values as text, which
//! may be a number, a flag (a boolean, such as `on`), a word for no reading, or else a state, which is a value
//! that stays text, such as `running`.

use std::borrow::Cow;

use weir_cdm::cause::Cause;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DecimalMark, Literal};

use crate::Rejection;

/// A field's value before the policy is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Raw<'a> {
    Number(Decimal),
    Flag(bool),
    Text(&'a str),
    /// Text that its format types as a string. It is read as a number only if the policy expects one.
    State(&'a str),
    /// No value, as with `null` or `nan`.
    Absent,
    /// A value that no reading can hold.
    Refused,
    /// A value that the format's reader leaves out, with what the payload had in its place, such as a status.
    LeftOut(Cause, &'a str),
}

/// Returns a payload's text without its byte order mark, padding and C string terminator. It may be in
/// UTF-8, in UTF-16 with a byte order mark, or, if it is a JSON object, in Latin-1.
pub fn payload_text(payload: &[u8]) -> Result<Cow<'_, str>, Rejection> {
    fn unpadded(text: &str) -> &str {
        text.trim_start_matches('\u{feff}')
            .trim_start()
            .trim_end_matches(|c: char| c == '\0' || c.is_whitespace())
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().map(|&pair| unit(pair))).collect::<Result<String, _>>().ok()
    };
    let text = match (str::from_utf8(payload), payload) {
        (Ok(text), _) => return Ok(unpadded(text).into()),
        (_, [0xff, 0xfe, rest @ ..]) => utf16(rest, u16::from_le_bytes),
        (_, [0xfe, 0xff, rest @ ..]) => utf16(rest, u16::from_be_bytes),
        // Firmware writes the ° of a unit in Latin-1. The opening brace shows that this is text.
        (_, [b'{', ..]) => Some(payload.iter().map(|&byte| char::from(byte)).collect()),
        _ => None,
    };
    text.map(|text| unpadded(&text).to_owned().into()).ok_or_else(not_text)
}

/// As [`payload_text`], but keeps the white space at either end of UTF-8, where a tab may be a delimiter.
pub fn delimited_text(payload: &[u8]) -> Result<Cow<'_, str>, Rejection> {
    let text = match str::from_utf8(payload) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim_end_matches('\0').into(),
        Err(_) => payload_text(payload)?,
    };
    if text.contains('\0') { Err(not_text()) } else { Ok(text) }
}

/// Returns a value that the policy gives as if a payload had it.
pub fn literal(value: &Literal) -> Raw<'_> {
    match value {
        Literal::Number(number) => Raw::Number(*number),
        Literal::Flag(flag) => Raw::Flag(*flag),
        Literal::Text(text) => Raw::Text(text),
    }
}

pub fn not_text() -> Rejection {
    Rejection("the payload is not text; set format = \"cbor\", \"binary\" or \"verbatim\"".into())
}

/// Reads a word for true, false or no reading. Returns `None` for any other word.
pub fn keyword(word: &str) -> Option<Raw<'static>> {
    let among = |word: &str, words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    if among(word, &["true", "on"]) {
        Some(Raw::Flag(true))
    } else if among(word, &["false", "off"]) {
        Some(Raw::Flag(false))
    } else {
        // `None` is Python's null, whereas `none` is a state that an alarm or a mode can be in.
        let absent = word == "None"
            || among(word, &["", "null", "undefined", "unavailable"])
            || among(unsigned, &["nan", "nan(ind)", "inf", "infinity", "ovf"]);
        absent.then_some(Raw::Absent)
    }
}

/// Reads text as a number, a flag or no reading. Any other text stays as it is, and is a state.
pub fn interpret(text: &str, mark: DecimalMark) -> Raw<'_> {
    let word = text.trim();
    let plain = Decimal::parse(word.as_bytes()).ok();
    let number = match mark {
        DecimalMark::Point => plain,
        DecimalMark::Comma => match (plain, local_number(word, mark)) {
            // 1.234 is a thousand times larger if this device groups digits, and nothing says whether it
            // does.
            (Some(plain), Some(grouped)) if plain != grouped => return Raw::Refused,
            (plain, local) => local.or(plain),
        },
    };
    number.map(Raw::Number).or_else(|| keyword(word)).unwrap_or(Raw::Text(text))
}

/// Reads a number as a locale writes it: with the given decimal mark, and perhaps with its thousands grouped.
pub fn local_number(text: &str, mark: DecimalMark) -> Option<Decimal> {
    let (point, other) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    if (mark == DecimalMark::Point || !text.contains('.'))
        && let Ok(number) = Decimal::parse(text.as_bytes())
    {
        return Some(number);
    }
    let (sign, unsigned) = match text.strip_prefix(['-', '−']) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == point) {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(point).unwrap_or((unsigned, ""));
    let Some(separator) = whole.chars().find(|&c| c == other || " \u{a0}\u{202f}'’".contains(c)) else {
        let point = if fraction.is_empty() { "" } else { "." };
        return format!("{sign}{whole}{point}{fraction}").parse().ok();
    };
    let mut groups = whole.split(separator);
    let first_is_valid =
        groups.next().is_some_and(|group| (1..=3).contains(&group.len()) && !group.starts_with('0'));
    let rest_are_valid =
        groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()));
    if !first_is_valid || !rest_are_valid {
        return None;
    }
    format!("{sign}{}.{fraction}", whole.replace(separator, "")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_numbers_need_whole_groups() {
        let read = |text, mark| local_number(text, mark).map(|number| number.to_string());
        for (text, mark, expected) in [
            ("1.234,5", DecimalMark::Comma, "1234.5"),
            ("−1\u{a0}234\u{a0}567,25", DecimalMark::Comma, "-1234567.25"),
            ("1,5E-03", DecimalMark::Comma, "0.0015"),
            ("1,234", DecimalMark::Point, "1234"),
            ("1'234.5", DecimalMark::Point, "1234.5"),
        ] {
            assert_eq!(read(text, mark).as_deref(), Some(expected));
        }
        for text in ["12,5", "0,125", "1,23,456", "1234,567", "1,234 567", "--1", ","] {
            assert_eq!(read(text, DecimalMark::Point), None, "{text}");
        }
        for text in ["12.5", "1,2,3", "10.0.0.1", "1,234.5"] {
            assert_eq!(read(text, DecimalMark::Comma), None, "{text}");
        }
    }
}

//! Reading TOML that people typed: config files and policies.

use serde::de::DeserializeOwned;

/// What is wrong with a config file or a policy, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);

/// Returns the text of a config or policy file that was saved in UTF-8, UTF-16 or Windows-1252. Every
/// line end becomes `\n`.
pub fn file_text(bytes: &[u8]) -> Result<String, SettingsError> {
    let unmarked = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    let (text, _, damaged) = unmarked_utf16(bytes).unwrap_or(unmarked).decode(bytes);
    if damaged || text.contains('\0') {
        return Err(SettingsError("the file is not plain text; save it as UTF-8".into()));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Detects UTF-16 that has no byte order mark, by the zeros beside its first two characters.
pub fn unmarked_utf16(start: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    match start {
        [1..=255, 0, 1..=255, 0, ..] => Some(encoding_rs::UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => Some(encoding_rs::UTF_16BE),
        _ => None,
    }
}

/// Parses TOML. The error shows the line and, for a wrong key, the keys that exist.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, SettingsError> {
    toml::from_str(text).map_err(|error| {
        let line = error.span().and_then(|span| {
            let start = text.get(..span.start)?.rfind('\n').map_or(0, |end| end + 1);
            text[start..].lines().next()
        });
        // A secret that was typed in by mistake must not reach the log with its line.
        if let Some(span) = error.span().filter(|_| line.is_some_and(may_hold_a_secret)) {
            let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
            return SettingsError(format!("at line {number}: {}", error.message()));
        }
        let advice = line.and_then(typing_advice).map(|advice| format!("\n{advice}")).unwrap_or_default();
        SettingsError(format!("{}{advice}", error.to_string().trim_end()))
    })
}

fn may_hold_a_secret(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or_default().trim();
    line.contains('@')
        || line.contains("password")
        || line.contains("token")
        || ["read", "admin"].contains(&key)
}

/// Returns advice on a fault that is hard to see on the line itself, if the line has one.
fn typing_advice(line: &str) -> Option<&'static str> {
    if line.contains('\u{a0}') {
        Some("this line has a no-break space; type an ordinary space in its place")
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        Some("this line has curly quotes; type straight ones in their place")
    } else if line.trim_start().starts_with("```") {
        Some("remove the lines of ``` that were copied with the text")
    } else if line.contains('\\') && line.contains('"') {
        Some("put a Windows path in single quotes, as in 'C:\\data'")
    } else {
        None
    }
}

/// Returns `text` as a TOML string on one line.
pub fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Returns `text` as a TOML key, in quotes only if it needs them.
pub fn key(text: &str) -> String {
    let bare = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if bare { text.into() } else { quoted(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_saved_on_windows_give_the_same_text() {
        let saved = "unit = \"°C\"\r\nb = 1\r\n";
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        let forms: [Vec<u8>; 5] = [
            format!("\u{feff}{saved}").into(),
            utf16(&format!("\u{feff}{saved}"), u16::to_le_bytes),
            utf16(&format!("\u{feff}{saved}"), u16::to_be_bytes),
            utf16(saved, u16::to_le_bytes),
            b"unit = \"\xb0C\"\rb = 1\r".into(),
        ];
        for bytes in forms {
            assert_eq!(file_text(&bytes).unwrap(), "unit = \"°C\"\nb = 1\n");
        }
        assert!(file_text(b"PK\x03\x04\0\0").is_err());
    }

    #[test]
    fn invisible_faults_are_named() {
        let error = |text| parse::<toml::Table>(text).unwrap_err().0;
        assert!(error("a = 1\nb =\u{a0}2").contains("no-break space"));
        assert!(error("a = “x”").contains("curly quotes"));
        assert!(error(r#"dir = "C:\data""#).contains("single quotes"));
    }

    #[test]
    fn any_text_survives_quoting() {
        for text in ["", "a.b", "say \"hi\"\\", "line\nbreak\u{7f}", "温度"] {
            let table: toml::Table = parse(&format!("{} = {}", key(text), quoted(text))).unwrap();
            assert_eq!(table[text].as_str(), Some(text));
        }
    }
}

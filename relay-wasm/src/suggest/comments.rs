//! Pieces of the TOML text that suggested streams are written in.

use weir_cdm::settings::quoted;

/// Begins a comment on something that the user should check.
pub const CHECK: &str = "# Check: ";
/// Begins a comment that names keys which the policy leaves unread.
pub const NOT_READ: &str = "# Not read: ";

/// Returns the texts in quotes, with commas between them.
pub fn list(texts: &[String]) -> String {
    texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", ")
}

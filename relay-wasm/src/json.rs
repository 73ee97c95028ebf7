//! Writes the pieces of JSON that this crate puts together by hand.

/// Returns the text as a JSON string, in quotes.
pub(crate) fn json_string(text: &str) -> String {
    serde_json::to_string(text).expect("any text is a JSON string")
}

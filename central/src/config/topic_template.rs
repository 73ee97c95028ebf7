//! Text with `{name}` placeholders, as a sink's `topic` and a policy's `measure_name` are.

/// One piece of a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Literal(String),
    Name(String),
}

/// Splits a template into its parts. Returns `None` if a brace has no partner or a name is empty.
pub(crate) fn parse(mut text: &str) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let (literal, rest) = text.split_at(text.find(['{', '}']).unwrap_or(text.len()));
        if !literal.is_empty() {
            parts.push(Part::Literal(literal.into()));
        }
        if rest.is_empty() {
            break;
        }
        let (name, rest) = rest.strip_prefix('{')?.split_once('}')?;
        if name.trim().is_empty() || name.contains('{') {
            return None;
        }
        parts.push(Part::Name(name.trim().into()));
        text = rest;
    }
    Some(parts)
}

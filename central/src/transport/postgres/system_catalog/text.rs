//! PostgreSQL's spellings of names, arrays and patterns.

use anyhow::{Context, Result};
use serde_json::Value;
use weir_query::Parameter;

/// The keywords that need quotes to serve as a name.
pub const KEYWORDS: &str = "\
    all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean \
    both case cast char character check coalesce collate collation column concurrently constraint create \
    cross current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user dec decimal default deferrable desc distinct do else end except exists extract false \
    fetch float for foreign freeze from full grant greatest group grouping having ilike in initially \
    inner inout int integer intersect interval into is isnull join lateral leading least left like limit \
    localtime localtimestamp national natural nchar none normalize not notnull null nullif numeric \
    offset on only or order out outer overlaps overlay placing position precision primary real \
    references returning right row select session_user setof similar smallint some substring symmetric \
    table tablesample then time timestamp to trailing treat trim true union unique user using values \
    varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists \
    xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

pub fn quote_ident(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '_'))
        && !KEYWORDS.split(' ').any(|keyword| keyword == name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Splits a qualified name into its parts, which are in lower case unless they were quoted.
pub fn parse_ident(name: &str) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut quoted = false;
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => quoted = !quoted,
            _ if quoted => part.push(character),
            '.' => parts.push(std::mem::take(&mut part)),
            _ if character.is_whitespace() => {}
            _ => part.push(character.to_ascii_lowercase()),
        }
    }
    parts.push(part);
    parts
}

pub fn format_array(elements: impl IntoIterator<Item = Option<String>>) -> String {
    let is_special = |character: char| character.is_whitespace() || "{},\"\\".contains(character);
    let spell = |element: Option<String>| match element {
        None => "NULL".to_owned(),
        Some(text) if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        Some(text) => text,
    };
    format!("{{{}}}", elements.into_iter().map(spell).collect::<Vec<_>>().join(","))
}

/// Returns an element of a JSON array as text, or `None` for NULL.
pub fn element_text(element: Value) -> Option<String> {
    match element {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Spells a parameter as a literal in quotes would be, or returns `None` for NULL.
pub fn parameter_text(parameter: &Parameter) -> Option<String> {
    match parameter {
        Parameter::Text(text)
        | Parameter::Number(text)
        | Parameter::Time(text)
        | Parameter::LocalTime(text)
        | Parameter::Date(text)
        | Parameter::Interval(text) => Some(text.clone()),
        Parameter::Boolean(value) => Some(value.to_string()),
        Parameter::List(elements) => Some(format_array(elements.iter().map(parameter_text))),
        _ => None,
    }
}

/// Returns the regular expression that matches what a pattern of LIKE does.
pub fn like_to_regex(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = String::from("^");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let literal = |character: char| regex_lite::escape(&character.to_string());
        regex += &match character {
            _ if Some(character) == escape => {
                literal(characters.next().context("a LIKE pattern must not end with its escape character")?)
            }
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => literal(character),
        };
    }
    Ok(regex + "$")
}

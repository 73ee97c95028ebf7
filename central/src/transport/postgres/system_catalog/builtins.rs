//! The functions that translated statements need and SQLite lacks, among them those that enforce the limits on
//! memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::Sender;

use anyhow::{Context as _, Result, bail, ensure};
use regex_lite::RegexBuilder;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

use super::{check_limit, failure, text, types};
use crate::transport::postgres::diagnostic::SqlState;
use crate::transport::postgres::values::{self, array};

/// The most bytes in all the values that a statement computes, sorts or returns.
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// What a value costs apart from its text.
const VALUE_OVERHEAD_BYTES: usize = 16;
const MAX_VALUE_BYTES: usize = 1 << 20;
/// The limit on an argument whose length multiplies the time of a function, which cannot be interrupted.
const MAX_SHORT_BYTES: usize = 2048;
const MAX_REGEX_BYTES: usize = 1 << 18;
const MAX_SERIES_LENGTH: usize = 100_000;

type Builtin = fn(&Context<'_>) -> Result<Value>;

/// Each of these returns NULL if any argument is NULL.
const STRICT: [(&str, Builtin); 19] = [
    ("fail", |call| Err(failure(SqlState::from_code(string(call, 0)?), string(call, 1)?))),
    ("short", |call| Ok(short(call, 0)?.to_owned().into())),
    ("unicode_lower", |call| Ok(string(call, 0)?.to_lowercase().into())),
    ("unicode_upper", |call| Ok(string(call, 0)?.to_uppercase().into())),
    ("quote_ident", |call| Ok(text::quote_ident(string(call, 0)?).into())),
    ("parse_ident", |call| json(text::parse_ident(string(call, 0)?))),
    ("type_oid", |call| Ok(types::by_name(string(call, 0)?).map(|kind| i64::from(kind.oid())).into())),
    ("parse_integer", |call| Ok(parse::<i64>(string(call, 0)?, "integer")?.into())),
    ("parse_float", |call| Ok(parse::<f64>(string(call, 0)?, "double precision")?.into())),
    ("parse_boolean", parse_boolean),
    ("parse_array", parse_array),
    ("format_array", |call| {
        Ok(text::format_array(elements(call, 0)?.into_iter().map(text::element_text)).into())
    }),
    ("array_cat", |call| json([elements(call, 0)?, elements(call, 1)?].concat())),
    ("array_to_string", array_to_string),
    ("string_to_array", string_to_array),
    ("series", series),
    ("bounded_replace", replace),
    ("like_to_regex", |call| {
        Ok(text::like_to_regex(short(call, 0)?, string(call, 1)?.chars().next())?.into())
    }),
    ("matches", matches),
];

/// SQLite keeps only the text of a function's error, so the error itself goes to `failures`.
pub fn register(connection: &Connection, failures: &Sender<anyhow::Error>) -> rusqlite::Result<()> {
    let pure = FunctionFlags::SQLITE_DETERMINISTIC;
    for (name, builtin) in STRICT {
        define(connection, name, pure, failures.clone(), move |call| {
            let has_null = (0..call.len()).any(|index| call.get_raw(index) == ValueRef::Null);
            if has_null { Ok(Value::Null) } else { builtin(call) }
        })?;
    }
    define(connection, "format_text", pure, failures.clone(), format_text)?;
    let total = AtomicUsize::new(0);
    define(connection, "meter", FunctionFlags::empty(), failures.clone(), move |call| meter(call, &total))
}

fn define(
    connection: &Connection,
    name: &str,
    flags: FunctionFlags,
    failures: Sender<anyhow::Error>,
    function: impl Fn(&Context<'_>) -> Result<Value> + Send + 'static,
) -> rusqlite::Result<()> {
    connection.create_scalar_function(name, -1, flags | FunctionFlags::SQLITE_UTF8, move |call| {
        function(call).map_err(|error| {
            let message = error.to_string();
            failures.send(error).ok();
            rusqlite::Error::UserFunctionError(message.into())
        })
    })
}

/// Counts all its arguments towards the statement's limit, and returns the first.
fn meter(call: &Context<'_>, total: &AtomicUsize) -> Result<Value> {
    for index in 0..call.len() {
        let bytes = if let ValueRef::Text(text) = call.get_raw(index) { text.len() } else { 0 };
        check_length(bytes)?;
        let total = total.fetch_add(bytes + VALUE_OVERHEAD_BYTES, Ordering::Relaxed);
        check_limit(total, MAX_TOTAL_BYTES, "bytes of computed values", "select fewer rows or columns")?;
    }
    Ok(call.get(0)?)
}

fn check_length(bytes: usize) -> Result<()> {
    Ok(check_limit(bytes, MAX_VALUE_BYTES, "bytes in one value", "build shorter texts and arrays")?)
}

fn string<'a>(call: &'a Context<'_>, index: usize) -> Result<&'a str> {
    call.get_raw(index).as_str().ok().context("a function was given a number where it needs text or an array")
}

fn short<'a>(call: &'a Context<'_>, index: usize) -> Result<&'a str> {
    let text = string(call, index)?;
    check_limit(text.len(), MAX_SHORT_BYTES, "bytes in a pattern or its subject", "shorten them")?;
    Ok(text)
}

fn elements(call: &Context<'_>, index: usize) -> Result<Vec<serde_json::Value>> {
    serde_json::from_str(string(call, index)?)
        .ok()
        .context("a function was given text where it needs an array")
}

fn json<T: Into<serde_json::Value>>(elements: Vec<T>) -> Result<Value> {
    Ok(serde_json::Value::from(elements).to_string().into())
}

fn parse<T: std::str::FromStr>(text: &str, kind: &str) -> Result<T> {
    text.trim().parse().map_err(|_| invalid_input(text, kind))
}

fn invalid_input(text: &str, kind: &str) -> anyhow::Error {
    failure(
        SqlState::INVALID_TEXT_REPRESENTATION,
        format!("invalid input syntax for type {kind}: \"{text}\""),
    )
}

fn parse_array(call: &Context<'_>) -> Result<Value> {
    let text = string(call, 0)?;
    json(
        array::parse(text)
            .with_context(|| format!("malformed array literal \"{text}\"; write it as {{a,b}}"))?,
    )
}

fn parse_boolean(call: &Context<'_>) -> Result<Value> {
    let text = string(call, 0)?;
    Ok(values::parse_boolean(text).ok_or_else(|| invalid_input(text, "boolean"))?.into())
}

fn array_to_string(call: &Context<'_>) -> Result<Value> {
    let parts: Vec<_> = elements(call, 0)?.into_iter().filter_map(text::element_text).collect();
    let separator = string(call, 1)?;
    check_length(parts.len().saturating_mul(separator.len()))?;
    Ok(parts.join(separator).into())
}

fn string_to_array(call: &Context<'_>) -> Result<Value> {
    json(match (string(call, 0)?, string(call, 1)?) {
        ("", _) => Vec::new(),
        (text, "") => vec![text],
        (text, separator) => text.split(separator).collect(),
    })
}

fn series(call: &Context<'_>) -> Result<Value> {
    let (first, last, step): (i64, i64, i64) = (call.get(0)?, call.get(1)?, call.get(2)?);
    ensure!(step != 0, "the step of generate_series() cannot be zero");
    let numbers: Vec<_> = std::iter::successors(Some(first), |number| number.checked_add(step))
        .take_while(|number| if step > 0 { *number <= last } else { *number >= last })
        .take(MAX_SERIES_LENGTH + 1)
        .collect();
    check_limit(numbers.len(), MAX_SERIES_LENGTH, "rows of a series", "narrow its range")?;
    json(numbers)
}

fn replace(call: &Context<'_>) -> Result<Value> {
    let (text, from, to) = (string(call, 0)?, string(call, 1)?, string(call, 2)?);
    if from.is_empty() {
        return Ok(text.to_owned().into());
    }
    check_length(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to).into())
}

fn matches(call: &Context<'_>) -> Result<Value> {
    let pattern = short(call, 1)?;
    let regex = call.get_or_create_aux(1, |_| {
        let regex = RegexBuilder::new(pattern).dot_matches_new_line(true).size_limit(MAX_REGEX_BYTES).build();
        regex.map_err(|error| format!("invalid regular expression \"{pattern}\": {error}"))
    })?;
    Ok(regex.is_match(short(call, 0)?).into())
}

/// PostgreSQL's `format`, without positions and widths.
fn format_text(call: &Context<'_>) -> Result<Value> {
    let Some(template) = call.get::<Option<String>>(0)? else { return Ok(Value::Null) };
    let mut arguments = (1..call.len()).map(|index| call.get_raw(index).as_str().ok());
    let mut next = || arguments.next().context("too few arguments for format()");
    let mut result = String::new();
    let mut characters = template.chars();
    while let Some(character) = characters.next() {
        if character != '%' {
            result.push(character);
            continue;
        }
        result += &match characters.next() {
            Some('%') => "%".to_owned(),
            Some('s') => next()?.unwrap_or_default().to_owned(),
            Some('I') => text::quote_ident(next()?.context("format() cannot write NULL as a name")?),
            Some('L') => next()?.map_or("NULL".to_owned(), |text| format!("'{}'", text.replace('\'', "''"))),
            _ => bail!("format() takes only %s, %I, %L and %% in a catalog query"),
        };
        check_length(result.len())?;
    }
    Ok(result.into())
}

//! The regular expressions of the operator `~`, in PostgreSQL's syntax. A match takes at most a step for each pair of a
//! character of the text and a state of the compiled pattern.

use std::rc::Rc;

use regex_lite::RegexBuilder;

use crate::error::{QueryError, Result, invalid, unsupported};

/// This allows about 4,000 states, and a plain character takes one.
const MAX_COMPILED_BYTES: usize = 128 << 10;
/// The matcher keeps two positions for each group in each state.
const MAX_GROUPS: usize = 20;

/// A compiled pattern, which may match anywhere in a text.
#[derive(Clone, Debug)]
pub struct Regex {
    compiled: Rc<regex_lite::Regex>,
    ignore_case: bool,
}

impl Regex {
    pub fn new(pattern: &str, ignore_case: bool) -> Result<Self> {
        let compiled = RegexBuilder::new(&translate(&fold_case(pattern, ignore_case))?)
            .case_insensitive(ignore_case)
            .dot_matches_new_line(true)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
            .or_else(|cause| invalid(format!("the regular expression cannot be used: {cause}")))?;
        // The whole match counts as a group too.
        if compiled.captures_len() > MAX_GROUPS + 1 {
            let unit = "capturing groups in a regular expression";
            return Err(QueryError::Limit { limit: MAX_GROUPS, unit, remedy: "write (?:...)" });
        }
        Ok(Self { compiled: Rc::new(compiled), ignore_case })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.compiled.is_match(&fold_case(text, self.ignore_case))
    }
}

/// Prints the pattern and its flags as the arguments of PostgreSQL's `regexp_like`, for EXPLAIN.
impl std::fmt::Display for Regex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "'{}'{}", self.compiled, if self.ignore_case { ", 'i'" } else { "" })
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        (self.compiled.as_str(), self.ignore_case) == (other.compiled.as_str(), other.ignore_case)
    }
}

/// Lowers the letters beyond ASCII, whose cases the library does not know.
fn fold_case(text: &str, ignore_case: bool) -> String {
    let fold = |c: char| c.to_lowercase().next().filter(|_| ignore_case && !c.is_ascii()).unwrap_or(c);
    text.chars().map(fold).collect()
}

/// Returns a pattern in the library's syntax, and refuses what would mean something else there.
fn translate(pattern: &str) -> Result<String> {
    let mut translated = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        if character == '(' && rest.as_str().starts_with('?') && !rest.as_str().starts_with("?:") {
            return unsupported(
                "an option or a lookaround in a regular expression",
                "to ignore case, use ~*",
            );
        }
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match rest.next() {
            Some('y') => translated += r"\b",
            Some('Y') => translated += r"\B",
            Some('m') => translated += r"\<",
            Some('M') => translated += r"\>",
            Some('Z') => translated += r"\z",
            Some(plain @ ('<' | '>')) => translated.push(plain),
            Some(other) if other.is_alphanumeric() && !"AdDnrsStwW".contains(other) => {
                return unsupported(
                    format!("\\{other} in a regular expression"),
                    r"use \d \s \w \y \m \M \A \Z \n \r \t, or a backslash before punctuation",
                );
            }
            other => translated.extend(std::iter::once('\\').chain(other)),
        }
    }
    Ok(translated)
}

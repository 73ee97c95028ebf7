//! Finds a query's parameters, and what their surroundings say about their types.
//!
//! Drivers that send binary values ask for the exact type of each parameter. The engine has fewer types than
//! PostgreSQL and no arrays, so a cast such as `$1::int4` and uses such as `= ANY($1)` and `LIMIT $1` are read here.

use pgwire::api::Type;
use sqlparser::tokenizer::Token;

use super::tokens::Lexeme;
use crate::transport::postgres::diagnostic::{Result, refuse};
use crate::transport::postgres::types;

/// A Bind message counts its parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;
const MAX_UNUSED_PARAMETERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placeholder {
    /// The type to which the parameter is cast, or that of its elements if it is an array.
    pub cast: Option<Type>,
    pub is_array: bool,
}

/// Returns one placeholder for each of `$1` to the highest parameter.
pub fn find(lexemes: &[Lexeme]) -> Result<Vec<Placeholder>> {
    let mut placeholders = Vec::new();
    for (index, lexeme) in lexemes.iter().enumerate() {
        let Token::Placeholder(name) = &lexeme.token else { continue };
        let Some(Ok(number)) = name.strip_prefix('$').map(str::parse::<usize>) else { continue };
        // No statement uses more parameters than it has tokens, so a short text cannot take much memory.
        if !(1..=MAX_PARAMETERS.min(lexemes.len() + MAX_UNUSED_PARAMETERS)).contains(&number) {
            refuse!(UNDEFINED_PARAMETER, "there is no parameter {name}; number them from $1");
        }
        if placeholders.len() < number {
            placeholders.resize(number, Placeholder::default());
        }
        let placeholder = &mut placeholders[number - 1];
        let (before, after) = (&lexemes[..index], &lexemes[index + 1..]);
        let function = match before {
            [.., function, bracket] if bracket.token == Token::LParen => function.keyword(),
            _ => None,
        };
        placeholder.is_array |= matches!(function, Some("any" | "all" | "some"));
        if let Some((operator, name)) = after.split_first()
            && (operator.token == Token::DoubleColon
                || (function == Some("cast") && operator.keyword() == Some("as")))
        {
            let words: Vec<_> = name.iter().map_while(Lexeme::keyword).take(4).collect();
            placeholder.cast = placeholder.cast.take().or_else(|| type_named(&words));
            placeholder.is_array |= name.get(words.len()).is_some_and(|next| next.token == Token::LBracket);
        } else if matches!(
            before.last().and_then(Lexeme::keyword),
            Some("limit" | "offset" | "first" | "next")
        ) {
            placeholder.cast.get_or_insert(Type::INT8);
        }
    }
    Ok(placeholders)
}

/// Returns the type with whose name the words begin. A client gives a `regclass` and the like by name, as text.
fn type_named(words: &[&str]) -> Option<Type> {
    let kind = (1..=words.len()).rev().find_map(|count| types::by_name(&words[..count].join(" ")))?;
    Some(if kind.name().starts_with("reg") { Type::TEXT } else { kind })
}

//! Rewrites a statement's tokens before they are parsed. A parameter's value becomes the tokens of a literal, and is
//! never joined with the statement's text, so no value can be read as SQL.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{QueryError, Result, invalid};
use crate::parameter::Parameter;

/// The most bytes that parameters may add to a statement. Each counts as often as it is used.
const MAX_PARAMETER_BYTES: usize = 1 << 20;

/// Returns the tokens with each parameter replaced, and with one spelling for what has several. If `parameters` is `None`,
/// the statement is only to be described, and keeps its placeholders.
pub fn normalise(tokens: Vec<TokenWithSpan>, parameters: Option<&[Parameter]>) -> Result<Vec<TokenWithSpan>> {
    let mut normal = Vec::new();
    let mut literal = Literal::default();
    let mut follows_as_of = false;
    for TokenWithSpan { token, span } in tokens {
        let keyword = keyword_of(&token);
        let token = match (token, parameters) {
            (Token::Whitespace(_), _) => continue,
            // An as-of join is always a left join.
            _ if follows_as_of && keyword == Keyword::LEFT => continue,
            (Token::EscapedStringLiteral(text), _) => Token::SingleQuotedString(text),
            (Token::DollarQuotedString(quoted), _) => Token::SingleQuotedString(quoted.value),
            (Token::Placeholder(name), Some(parameters)) => {
                let index =
                    name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
                let Some(value) = index.and_then(|index| parameters.get(index)) else {
                    return invalid(format!(
                        "there is no value for the parameter {name}; write a literal, or send one"
                    ));
                };
                literal.add(value)?;
                normal.extend(literal.tokens.drain(..).map(|token| TokenWithSpan { token, span }));
                continue;
            }
            (token, _) => token,
        };
        if token == Token::LParen {
            drop_materialisation_hint(&mut normal);
        }
        follows_as_of = keyword == Keyword::ASOF;
        normal.push(TokenWithSpan { token, span });
    }
    Ok(normal)
}

pub fn keyword_of(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// Removes `[NOT] MATERIALIZED` from after a final AS. It is a hint that changes no answer.
fn drop_materialisation_hint(tokens: &mut Vec<TokenWithSpan>) {
    let backwards: Vec<_> = tokens.iter().rev().take(3).map(|token| keyword_of(&token.token)).collect();
    let words = match backwards[..] {
        [Keyword::MATERIALIZED, Keyword::AS, ..] => 1,
        [Keyword::MATERIALIZED, Keyword::NOT, Keyword::AS] => 2,
        _ => 0,
    };
    tokens.truncate(tokens.len() - words);
}

#[derive(Default)]
struct Literal {
    tokens: Vec<Token>,
    /// The size of all the values so far.
    bytes: usize,
}

impl Literal {
    fn add(&mut self, value: &Parameter) -> Result<()> {
        let word = Token::make_keyword;
        let quoted = |text: &String| Token::SingleQuotedString(text.clone());
        let number = |digits: &str| Token::Number(digits.into(), false);
        let tokens = match value {
            Parameter::Null => vec![word("NULL")],
            Parameter::Boolean(holds) => vec![word(if *holds { "TRUE" } else { "FALSE" })],
            Parameter::Text(text) => vec![quoted(text)],
            Parameter::Number(digits) => vec![number(digits)],
            Parameter::Time(text) => vec![word("TIMESTAMPTZ"), quoted(text)],
            Parameter::LocalTime(text) => vec![word("TIMESTAMP"), quoted(text)],
            Parameter::Date(text) => vec![word("DATE"), quoted(text)],
            Parameter::Interval(text) => vec![Token::LParen, word("INTERVAL"), quoted(text), Token::RParen],
            Parameter::List(values) => {
                self.tokens.extend([word("ARRAY"), Token::LBracket]);
                for (index, value) in values.iter().enumerate() {
                    self.tokens.extend((index > 0).then_some(Token::Comma));
                    self.add(value)?;
                }
                vec![Token::RBracket]
            }
        };
        let text_bytes = |token: &Token| match token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text.len(),
            _ => 0,
        };
        self.bytes +=
            tokens.iter().map(|token| size_of::<TokenWithSpan>() + text_bytes(token)).sum::<usize>();
        if self.bytes > MAX_PARAMETER_BYTES {
            return Err(QueryError::Limit {
                limit: MAX_PARAMETER_BYTES,
                unit: "bytes of parameters",
                remedy: "send less",
            });
        }
        self.tokens.extend(tokens);
        Ok(())
    }
}

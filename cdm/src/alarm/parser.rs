//! Parses an alarm's condition, which is a small part of SQL's WHERE. A full SQL parser would double the size of a
//! relay module.

use std::iter::Peekable;
use std::str::FromStr;
use std::vec;

use super::Comparison;
use super::condition::{Condition, Node, Operand, Operator, Scalar, Test};
use crate::decimal::Decimal;
use crate::topic::RESERVED_COLUMNS;

const MAX_DEPTH: usize = 32;
/// Longer symbols come before those that they begin with.
const SYMBOLS: [&str; 11] = ["<=", ">=", "<>", "!=", "==", "<", ">", "=", "(", ")", ","];

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Word(String),
    QuotedName(String),
    Constant(Scalar),
    Symbol(&'static str),
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > Self::MAX_BYTES {
            return Err(format!("an alarm's condition may have {} bytes", Self::MAX_BYTES));
        }
        let root = parse(text).map_err(|cause| {
            format!("the condition {text:?} cannot be watched: {cause}; write it as in flow < 5 AND state = 'running'")
        })?;
        Ok(Self { text: text.trim().into(), root })
    }
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn parse(text: &str) -> Result<Node, String> {
    let mut parser = Parser { tokens: tokenize(text)?.into_iter().peekable() };
    let root = parser.disjunction(0)?;
    match parser.tokens.next() {
        None => Ok(root),
        extra => Err(unexpected(extra)),
    }
}

fn tokenize(text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let (token, length) =
            if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
                (Token::Symbol(symbol), symbol.len())
            } else if first == '\'' {
                let (content, length) = quoted(rest, first)?;
                (Token::Constant(Scalar::Text(content)), length)
            } else if first == '"' {
                let (content, length) = quoted(rest, first)?;
                (Token::QuotedName(content), length)
            } else if first.is_ascii_digit() || matches!(first, '-' | '+' | '.') {
                let length = prefix_length(rest, |c| c.is_alphanumeric() || matches!(c, '-' | '+' | '.'));
                let digits = &rest[..length];
                let number = digits.parse().map_err(|_| format!("{digits:?} is not a number"))?;
                (Token::Constant(Scalar::Number(number)), length)
            } else if first.is_alphabetic() || first == '_' {
                let length = prefix_length(rest, |c| c.is_alphanumeric() || matches!(c, '_' | '.'));
                (Token::Word(rest[..length].into()), length)
            } else {
                return Err(format!("\"{first}\" is not expected"));
            };
        tokens.push(token);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn prefix_length(text: &str, belongs: impl Fn(char) -> bool) -> usize {
    text.find(|c| !belongs(c)).unwrap_or(text.len())
}

/// Returns what stands between the quotes at the start of `text`, and the length with them. Two quotes stand for one.
fn quoted(text: &str, quote: char) -> Result<(String, usize), String> {
    let mut content = String::new();
    let mut characters = text.char_indices().skip(1).peekable();
    while let Some((index, character)) = characters.next() {
        if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() {
            return Ok((content, index + 1));
        }
        content.push(character);
    }
    Err(format!("a {quote} is not closed"))
}

fn unexpected(token: Option<Token>) -> String {
    let text = match token {
        None => return "it ends too soon".into(),
        Some(Token::Word(text) | Token::QuotedName(text)) => text,
        Some(Token::Constant(constant)) => constant.to_string(),
        Some(Token::Symbol(symbol)) => symbol.into(),
    };
    format!("{text:?} is not expected")
}

struct Parser {
    tokens: Peekable<vec::IntoIter<Token>>,
}

impl Parser {
    /// Takes the next token if it is this keyword or symbol.
    fn take(&mut self, wanted: &str) -> bool {
        let is_wanted = |token: &Token| match token {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        };
        self.tokens.next_if(is_wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        if self.take(wanted) { Ok(()) } else { Err(unexpected(self.tokens.next())) }
    }

    fn disjunction(&mut self, depth: usize) -> Result<Node, String> {
        let mut parts = vec![self.conjunction(depth)?];
        while self.take("or") {
            parts.push(self.conjunction(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Node::Any(parts) })
    }

    fn conjunction(&mut self, depth: usize) -> Result<Node, String> {
        let mut parts = vec![self.term(depth)?];
        while self.take("and") {
            parts.push(self.term(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Node::All(parts) })
    }

    fn term(&mut self, depth: usize) -> Result<Node, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        if self.take("not") {
            return Ok(self.term(depth + 1)?.negated());
        }
        if self.take("(") {
            let inner = self.disjunction(depth + 1)?;
            self.expect(")")?;
            return Ok(inner);
        }
        let left = self.operand()?;
        if self.take("not") {
            let set = self.set(&left)?.ok_or_else(|| unexpected(self.tokens.next()))?;
            return Ok(set.negated());
        }
        if let Some(set) = self.set(&left)? {
            return Ok(set);
        }
        match self.operator() {
            Some(operator) => test(left, operator, self.operand()?),
            // A name alone is a boolean.
            None => test(left, Operator::NotEqual, Operand::Constant(Scalar::Number(Decimal::ZERO))),
        }
    }

    /// Parses IN or BETWEEN, if one of them is next.
    fn set(&mut self, left: &Operand) -> Result<Option<Node>, String> {
        if self.take("between") {
            let low = test(left.clone(), Operator::Order(Comparison::AtLeast), self.operand()?)?;
            self.expect("and")?;
            let high = test(left.clone(), Operator::Order(Comparison::AtMost), self.operand()?)?;
            return Ok(Some(Node::All(vec![low, high])));
        }
        if !self.take("in") {
            return Ok(None);
        }
        self.expect("(")?;
        let mut members = vec![test(left.clone(), Operator::Equal, self.operand()?)?];
        while self.take(",") {
            members.push(test(left.clone(), Operator::Equal, self.operand()?)?);
        }
        self.expect(")")?;
        Ok(Some(Node::Any(members)))
    }

    fn operator(&mut self) -> Option<Operator> {
        let operator = match self.tokens.peek()? {
            Token::Symbol("=" | "==") => Operator::Equal,
            Token::Symbol("<>" | "!=") => Operator::NotEqual,
            Token::Symbol(">") => Operator::Order(Comparison::Above),
            Token::Symbol(">=") => Operator::Order(Comparison::AtLeast),
            Token::Symbol("<") => Operator::Order(Comparison::Below),
            Token::Symbol("<=") => Operator::Order(Comparison::AtMost),
            _ => return None,
        };
        self.tokens.next();
        Some(operator)
    }

    fn operand(&mut self) -> Result<Operand, String> {
        for (word, number) in [("true", Decimal::ONE), ("false", Decimal::ZERO)] {
            if self.take(word) {
                return Ok(Operand::Constant(Scalar::Number(number)));
            }
        }
        if self.take("null") {
            return Err("no reading is NULL".into());
        }
        match self.tokens.next() {
            Some(Token::Constant(constant)) => Ok(Operand::Constant(constant)),
            Some(Token::Word(name)) if self.take("(") => Err(format!("it calls the function {name}")),
            Some(Token::Word(name) | Token::QuotedName(name)) => {
                if RESERVED_COLUMNS.iter().any(|column| column.eq_ignore_ascii_case(&name)) {
                    return Err(format!("{name} is not a measure or a dimension"));
                }
                Ok(Operand::Name(name))
            }
            other => Err(unexpected(other)),
        }
    }
}

fn test(left: Operand, operator: Operator, right: Operand) -> Result<Node, String> {
    let test = match (left, right) {
        (Operand::Name(name), other) => Test { name, operator, other },
        (other, Operand::Name(name)) => Test { name, operator: operator.mirrored(), other },
        _ => return Err("it compares two constants".into()),
    };
    if let (Operator::Order(_), Operand::Constant(Scalar::Text(_))) = (test.operator, &test.other) {
        return Err("text is compared only with = or <>".into());
    }
    Ok(Node::Test(test))
}

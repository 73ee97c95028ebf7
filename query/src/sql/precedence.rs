//! Corrects the parser's generic grammar where PostgreSQL's operators bind differently.

use sqlparser::ast::Expr;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// Returns how tightly the next token binds, if that differs from the parser's own scale. There, comparisons have
/// 20, sums have 30, and the operand of a sign takes in whatever has more than 40.
pub fn of_next_token(parser: &Parser<'_>) -> Option<u8> {
    match parser.peek_token_ref().token {
        Token::StringConcat => Some(25),
        Token::Mul | Token::Div | Token::Mod => Some(35),
        Token::Caret => Some(38),
        _ => None,
    }
}

/// Parses `IS [NOT] DISTINCT FROM` if it comes next. The parser itself would take a following AND into the operand.
pub fn parse_distinct_from(
    parser: &mut Parser<'_>,
    left: &Expr,
    precedence: u8,
) -> Option<Result<Expr, ParserError>> {
    let build = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
        Expr::IsDistinctFrom
    } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
        Expr::IsNotDistinctFrom
    } else {
        return None;
    };
    Some(parser.parse_subexpr(precedence).map(|right| build(Box::new(left.clone()), Box::new(right))))
}

//! The result of binding an SQL expression: what to evaluate, and its SQL type.

use crate::expr::{Expr, Op};
use crate::value::{Type, Value};

/// An expression with its SQL type.
#[derive(Clone, Debug, PartialEq)]
pub struct TypedExpr {
    pub expr: Expr,
    pub kind: Type,
}

impl TypedExpr {
    pub fn constant(value: Value, kind: Type) -> Self {
        Self { expr: Expr::Constant(value), kind }
    }

    pub fn call(op: Op, arguments: Vec<Expr>, kind: Type) -> Self {
        Self { expr: Expr::call(op, arguments), kind }
    }
}

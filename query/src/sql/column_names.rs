//! The name that PostgreSQL gives a selected expression that has no alias.

use sqlparser::ast::{self, SelectItem, SetExpr};

pub fn postgres_name(expr: &ast::Expr) -> String {
    use ast::Expr as Sql;
    let name = match expr {
        Sql::Identifier(name) => return name.value.clone(),
        Sql::CompoundIdentifier(parts) => parts.last().map_or("", |name| &name.value),
        Sql::Function(function) => {
            let name = function.name.0.last().and_then(|part| part.as_ident());
            return name.map(|name| name.value.to_lowercase()).unwrap_or_default();
        }
        Sql::Nested(inner) | Sql::Cast { expr: inner, .. } => return postgres_name(inner),
        Sql::Subquery(query) => match &*query.body {
            SetExpr::Select(select) => match select.projection.first() {
                Some(SelectItem::UnnamedExpr(inner)) => return postgres_name(inner),
                Some(SelectItem::ExprWithAlias { alias, .. }) => &alias.value,
                _ => UNNAMED,
            },
            _ => UNNAMED,
        },
        Sql::AtTimeZone { .. } => "timezone",
        Sql::Case { .. } => "case",
        Sql::Ceil { .. } => "ceil",
        Sql::Exists { .. } => "exists",
        Sql::Extract { .. } => "extract",
        Sql::Floor { .. } => "floor",
        Sql::Interval(_) => "interval",
        Sql::Substring { .. } => "substring",
        _ => UNNAMED,
    };
    name.to_owned()
}

const UNNAMED: &str = "?column?";

//! Turns a continuous query that is marked as an alarm into something that gateways can watch.
//!
//! A query that only compares known measures with limits is sent as part of the controller's steering, which gateways of
//! every release understand. Any other becomes an alarm rule with its WHERE clause as the condition.

use anyhow::Result;
use sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, SetExpr, Statement, TableFactor, Value, ValueWithSpan,
};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use weir_cdm::alarm::Condition;
use weir_cdm::time::Time;
use weir_query::Options;

use crate::database::{Reader, Transaction};
use crate::features::queries::Snapshot;
use crate::model::continuous::{QueryDefinition, Window};
use crate::model::{AlarmRule, BadRequest, NamedRule, bad_request};
use crate::repository::{alarm_rules, series};

/// Longer SQL holds no condition that a gateway takes, and might be nested too deeply for this thread's stack.
const MAX_SQL_BYTES: usize = 2 * Condition::MAX_BYTES;

/// Checks an alarm query, and stores its rule if it needs one.
pub(super) fn register(tx: &Transaction<'_>, name: &str, query: &QueryDefinition, now: Time) -> Result<()> {
    if query.delay.is_some() || query.precision.is_some() || query.window == Window::Auto || query.latest {
        bad_request!(
            "an alarm is told at once and exactly, so it takes no delay, precision, latest or automatic window"
        );
    }
    let needs = weir_query::needs(&query.sql, &Snapshot::in_transaction(tx, now)?, &Options::new(now));
    let Err(error) = needs.and_then(|needs| needs.into_iter().next().unwrap_or_default().alarm_rules(name))
    else {
        return Ok(());
    };
    let Some(mut rule) = to_rule(&query.sql) else { bad_request!("{error}") };
    rule.when.as_deref().unwrap_or_default().parse::<Condition>().map_err(BadRequest)?;
    rule.stream = rule.stream.map(|stream| known_spelling(tx, stream)).transpose()?;
    alarm_rules::add(tx, &NamedRule { name: name.into(), is_of_query: true, rule })
}

/// SQL finds a table whatever its case, and a gateway does not.
fn known_spelling(db: &Reader, stream: String) -> Result<String> {
    let names: Vec<_> = series::streams(db)?.into_iter().map(|table| table.name).collect();
    let in_other_case =
        names.iter().find(|name| name.eq_ignore_ascii_case(&stream)).filter(|_| !names.contains(&stream));
    Ok(in_other_case.cloned().unwrap_or(stream))
}

/// Returns the rule for a plain `SELECT … FROM stream WHERE …`, or `None` for any other statement.
fn to_rule(sql: &str) -> Option<AlarmRule> {
    let statements =
        Parser::parse_sql(&GenericDialect, Some(sql).filter(|sql| sql.len() <= MAX_SQL_BYTES)?).ok()?;
    let [Statement::Query(query)] = &statements[..] else { return None };
    let SetExpr::Select(select) = &*query.body else { return None };
    let [table] = &select.from[..] else { return None };
    let TableFactor::Table { name, args: None, .. } = &table.relation else { return None };
    let is_grouped =
        select.having.is_some() || select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new());
    if is_grouped || query.with.is_some() || query.limit_clause.is_some() || !table.joins.is_empty() {
        return None;
    }
    let (mut terms, mut to) = (Vec::new(), Vec::new());
    for term in conjunction(select.selection.as_ref()?) {
        match gateways_in(term).filter(|_| to.is_empty()) {
            Some(ids) => to = ids,
            None => terms.push(term.to_string()),
        }
    }
    let stream = name.0.last()?.as_ident()?.value.clone();
    Some(AlarmRule { stream: Some(stream), when: Some(terms.join(" AND ")), to, ..AlarmRule::default() })
}

fn conjunction(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [conjunction(left), conjunction(right)].concat()
        }
        other => vec![other],
    }
}

/// Returns the ids in `gateway = 'a'` or in `gateway IN ('a', 'b')`.
fn gateways_in(term: &Expr) -> Option<Vec<String>> {
    let (column, values) = match term {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => (left, std::slice::from_ref(&**right)),
        Expr::InList { expr, list, negated: false } => (expr, &list[..]),
        _ => return None,
    };
    let text = |value: &Expr| match value {
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text.clone()),
        _ => None,
    };
    let is_gateway =
        matches!(&**column, Expr::Identifier(Ident { value, .. }) if value.eq_ignore_ascii_case("gateway"));
    values.iter().map(text).collect::<Option<_>>().filter(|_| is_gateway)
}

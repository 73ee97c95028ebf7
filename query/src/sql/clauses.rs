//! Refuses the clauses that the parser accepts and the engine does not implement. The patterns name every
//! field, so that a clause added by a newer parser cannot be ignored by accident.

use sqlparser::ast::{self, LimitClause};

use crate::error::{Result, unsupported};
use crate::expr::Expr;
use crate::plan::SortKey;

/// Completes the message "... is not supported; ".
pub const SEE_THE_MANUAL: &str = "docs/queries.md lists the SQL that is";

/// Takes pairs of whether a clause is present and its name, and fails on the first that is present.
pub fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => unsupported(*name, SEE_THE_MANUAL),
        None => Ok(()),
    }
}

/// The clauses that order and limit a query's result.
#[derive(Clone, Copy, Default)]
pub struct ResultClauses<'a> {
    pub order_by: Option<&'a ast::OrderBy>,
    pub limit: Option<&'a ast::Expr>,
    pub offset: Option<&'a ast::Expr>,
}

/// Returns what follows the query's body, if it has only supported clauses.
pub fn result_clauses(query: &ast::Query) -> Result<ResultClauses<'_>> {
    let ast::Query {
        with: _,
        body: _,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse(&[
        (!locks.is_empty() || for_clause.is_some(), "FOR"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
        (!pipe_operators.is_empty(), "the pipe operator"),
    ])?;
    let (limit, offset) = match limit_clause {
        None => (None, None),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(other) => return unsupported(other.to_string().trim(), "write LIMIT and OFFSET"),
    };
    let limit = match (fetch, limit) {
        (None, limit) => limit,
        (Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(rows) }), None) => Some(rows),
        (Some(other), _) => return unsupported(other.to_string(), "write LIMIT"),
    };
    Ok(ResultClauses { order_by: order_by.as_ref(), limit, offset })
}

/// Fails unless a SELECT has only supported clauses.
pub fn check_select(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        distinct: _,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        group_by: _,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        connect_by,
        flavor: _,
    } = select;
    refuse(&[
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (qualify.is_some(), "QUALIFY"),
        (value_table_mode.is_some(), "SELECT AS"),
        (connect_by.is_some(), "CONNECT BY"),
    ])
}

type PlainTable<'a> = (&'a ast::ObjectName, Option<&'a [ast::FunctionArg]>, Option<&'a ast::TableAlias>);

/// Returns the name of a table in FROM, its arguments if it is a function, and its alias, if it has nothing else.
pub fn plain_table(factor: &ast::TableFactor) -> Result<PlainTable<'_>> {
    let ast::TableFactor::Table {
        name,
        alias,
        args,
        with_hints,
        version,
        with_ordinality,
        partitions,
        json_path,
        sample,
        index_hints,
    } = factor
    else {
        return unsupported(format!("FROM {factor}"), "name a table, or write a subquery");
    };
    refuse(&[
        (args.as_ref().is_some_and(|call| call.settings.is_some()), "SETTINGS"),
        (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
        (version.is_some(), "AS OF"),
        (*with_ordinality, "WITH ORDINALITY"),
        (!partitions.is_empty(), "PARTITION"),
        (json_path.is_some(), "a JSON path"),
        (sample.is_some(), "TABLESAMPLE"),
    ])?;
    Ok((name, args.as_ref().map(|call| &call.args[..]), alias.as_ref()))
}

/// Refuses a `*` that has modifiers.
pub fn plain_wildcard(options: &ast::WildcardAdditionalOptions) -> Result<()> {
    let ast::WildcardAdditionalOptions {
        wildcard_token: _,
        opt_ilike,
        opt_exclude,
        opt_except,
        opt_replace,
        opt_rename,
    } = options;
    refuse(&[
        (opt_ilike.is_some(), "* ILIKE"),
        (opt_exclude.is_some(), "* EXCLUDE"),
        (opt_except.is_some(), "* EXCEPT"),
        (opt_replace.is_some(), "* REPLACE"),
        (opt_rename.is_some(), "* RENAME"),
    ])
}

/// Returns a term of ORDER BY, given its bound expression.
pub fn sort_key(term: &ast::OrderByExpr, expr: Expr) -> Result<SortKey> {
    let ast::OrderByExpr { expr: _, options, with_fill } = term;
    refuse(&[(with_fill.is_some(), "WITH FILL")])?;
    let descending = options.asc == Some(false);
    Ok(SortKey { expr, descending, nulls_first: options.nulls_first.unwrap_or(descending) })
}

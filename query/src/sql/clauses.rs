//! Refuses the clauses that the parser accepts and the engine does not implement. The patterns name every
//! field, so that a clause added by a newer parser cannot be ignored by accident.

use sqlparser::ast::{self, SetExpr};

use super::bind::SEE_THE_MANUAL;
use crate::error::{Result, unsupported};

/// Takes pairs of whether a clause is present and its name, and fails on the first that is present.
pub fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => unsupported(*name, SEE_THE_MANUAL),
        None => Ok(()),
    }
}

/// Returns the query's SELECT, if it has only supported clauses.
pub fn plain_select(query: &ast::Query) -> Result<&ast::Select> {
    let ast::Query {
        with,
        body,
        order_by: _,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    if fetch.is_some() {
        return unsupported("FETCH", "write LIMIT");
    }
    let select = match &**body {
        SetExpr::Select(select) => select,
        SetExpr::SetOperation { op, .. } => return unsupported(op.to_string(), "run the queries one by one"),
        _ => return unsupported("a query that is not a plain SELECT", SEE_THE_MANUAL),
    };
    let ast::Select {
        select_token: _,
        distinct,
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
        named_window,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        connect_by,
        flavor: _,
    } = &**select;
    refuse(&[
        (with.is_some(), "WITH"),
        (!locks.is_empty() || for_clause.is_some(), "FOR"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
        (!pipe_operators.is_empty(), "the pipe operator"),
        (matches!(distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (!named_window.is_empty(), "WINDOW"),
        (qualify.is_some(), "QUALIFY"),
        (value_table_mode.is_some(), "SELECT AS"),
        (connect_by.is_some(), "CONNECT BY"),
    ])?;
    Ok(select)
}

/// Returns the name and the alias of a table in FROM, if it has nothing else.
pub fn plain_table(factor: &ast::TableFactor) -> Result<(&ast::ObjectName, Option<&ast::Ident>)> {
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
        return match factor {
            ast::TableFactor::Derived { .. } => unsupported("a subquery in FROM", "name a table"),
            _ => unsupported(format!("FROM {factor}"), "name a table"),
        };
    };
    refuse(&[
        (args.is_some(), "a table function"),
        (!with_hints.is_empty() || !index_hints.is_empty(), "a table hint"),
        (version.is_some(), "AS OF"),
        (*with_ordinality, "WITH ORDINALITY"),
        (!partitions.is_empty(), "PARTITION"),
        (json_path.is_some(), "a JSON path"),
        (sample.is_some(), "TABLESAMPLE"),
        (alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()), "renaming a table's columns"),
    ])?;
    Ok((name, alias.as_ref().map(|alias| &alias.name)))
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

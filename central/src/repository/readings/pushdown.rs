//! PLACEHOLDER: subtotals that PostgreSQL adds up.

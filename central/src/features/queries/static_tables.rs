//! Importing and dropping static tables: small tables from CSV files, which queries join to streams.

use anyhow::Result;
use weir_cdm::topic::check_name;
use weir_query::StaticTable;

use crate::api::TableRequest;
use crate::database::Transaction;
use crate::model::{BadRequest, bad_request};
use crate::repository::sources;
use crate::repository::static_tables::{self, EncodedTable};

const MAX_CELLS: usize = 1_000_000;

/// A static table that is checked and ready to be stored.
pub struct PreparedTable {
    name: String,
    rows: usize,
    encoded: EncodedTable,
}

impl PreparedTable {
    /// Parses and encodes a table. This is slow, so it is done before the transaction.
    pub fn new(name: &str, content: &TableRequest) -> Result<Self> {
        check_name("a table's name", name).map_err(BadRequest)?;
        if content.columns.len().saturating_mul(content.rows.len()) > MAX_CELLS {
            bad_request!("a static table may have {MAX_CELLS} cells");
        }
        let table = StaticTable::from_text(name, &content.columns, &content.rows)
            .map_err(|error| BadRequest(error.to_string()))?;
        Ok(Self { name: name.into(), rows: table.rows.len(), encoded: static_tables::encode(&table)? })
    }
}

/// Stores a table in place of any with its name. Returns the number of its rows.
pub fn import(tx: &Transaction<'_>, table: &PreparedTable) -> Result<usize> {
    let name = &table.name;
    if sources::has_stream_ignoring_case(tx, name)? {
        bad_request!("a stream is called {name} already; give the table another name");
    }
    static_tables::put(tx, name, &table.encoded)?;
    Ok(table.rows)
}

/// Drops a table. Fails if there is none with the name.
pub fn remove(tx: &Transaction<'_>, name: &str) -> Result<()> {
    if !static_tables::remove(tx, name)? {
        bad_request!("there is no static table {name:?}; SHOW TABLES lists them");
    }
    Ok(())
}

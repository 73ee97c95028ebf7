//! Static tables, which queries join to streams.

use anyhow::Result;
use weir_query::StaticTable;

use super::Tables;
use crate::api::TableRequest;
use crate::{Refusal, refuse};

const MOST_CELLS: usize = 1_000_000;

impl Tables {
    /// Replaces any table of that name, and gives the number of rows.
    pub fn import_table(&self, name: &str, content: &TableRequest) -> Result<usize> {
        weir_cdm::topic::check_name("a table's name", name).map_err(Refusal)?;
        if self
            .first::<(i64,)>("SELECT id FROM source WHERE lower(stream) = ?", [name.to_ascii_lowercase()])?
            .is_some()
        {
            refuse!("a stream is called {name} already; give the table another name");
        }
        if content.columns.len().saturating_mul(content.rows.len()) > MOST_CELLS {
            refuse!("a static table may have {MOST_CELLS} cells");
        }
        let table = StaticTable::from_text(name, &content.columns, &content.rows)
            .map_err(|error| Refusal(error.to_string()))?;
        self.run(
            "INSERT INTO static_table VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET content = ?2",
            [name, &serde_json::to_string(&table)?],
        )?;
        Ok(table.rows.len())
    }

    pub fn drop_table(&self, name: &str) -> Result<()> {
        if self.run("DELETE FROM static_table WHERE name = ?", [name])? == 0 {
            refuse!("there is no static table {name:?}; SHOW TABLES lists them");
        }
        Ok(())
    }

    pub fn static_names(&self) -> Result<Vec<String>> {
        Ok(self
            .all("SELECT name FROM static_table ORDER BY name", [])?
            .into_iter()
            .map(|(name,)| name)
            .collect())
    }

    pub(super) fn static_content(&self, name: &str) -> Result<StaticTable> {
        let (content,): (String,) =
            self.first("SELECT content FROM static_table WHERE name = ?", [name])?.unwrap_or_default();
        Ok(serde_json::from_str(&content)?)
    }
}

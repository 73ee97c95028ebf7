//! Queries that are published as pages.

use anyhow::Result;

use super::Tables;
use crate::api::Page;
use crate::refuse;

impl Tables {
    /// Replaces any page of that name.
    pub fn publish_page(&self, name: &str, page: &Page) -> Result<()> {
        self.run(
            "INSERT INTO page VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET definition = ?2",
            [name, &serde_json::to_string(page)?],
        )?;
        Ok(())
    }

    pub fn withdraw_page(&self, name: &str) -> Result<()> {
        if self.run("DELETE FROM page WHERE name = ?", [name])? == 0 {
            refuse!("there is no page {name:?}");
        }
        Ok(())
    }

    /// The name may come from anyone, and PostgreSQL takes no NUL in text.
    pub fn page(&self, name: &str) -> Result<Option<Page>> {
        if name.contains('\0') {
            return Ok(None);
        }
        let found: Option<(String,)> = self.first("SELECT definition FROM page WHERE name = ?", [name])?;
        Ok(found.map(|(definition,)| serde_json::from_str(&definition)).transpose()?)
    }

    pub fn pages(&self) -> Result<Vec<(String, Page)>> {
        self.all::<(String, String)>("SELECT name, definition FROM page ORDER BY name", [])?
            .into_iter()
            .map(|(name, definition)| Ok((name, serde_json::from_str(&definition)?)))
            .collect()
    }
}

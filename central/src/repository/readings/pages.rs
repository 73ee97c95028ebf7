//! Reading a long result in pages that grow, so that a scan which ends early has read little.

use anyhow::Result;

const MAX_PAGE_ROWS: i64 = 2_048;

pub(super) struct Pages<T> {
    page: std::vec::IntoIter<T>,
    /// The size of the next page, or `None` after the last.
    next_rows: Option<i64>,
}

impl<T> Pages<T> {
    pub fn new(first_page_rows: i64) -> Self {
        Self { page: Vec::new().into_iter(), next_rows: Some(first_page_rows) }
    }

    /// Returns the next row. `fetch` is given a limit, and returns the rows that follow the last one returned.
    pub fn next(&mut self, fetch: impl FnOnce(i64) -> Result<Vec<T>>) -> Result<Option<T>> {
        if let Some(limit) = self.next_rows.filter(|_| self.page.len() == 0) {
            let page = fetch(limit)?;
            self.next_rows = (page.len() as i64 == limit).then(|| MAX_PAGE_ROWS.min(limit * 4));
            self.page = page.into_iter();
        }
        Ok(self.page.next())
    }
}

//! Keeping a stream's journal, together with what the spool holds to run it again, within the journal's size.

use anyhow::Result;

use super::worker::Worker;

impl Worker {
    /// Call it after each commit.
    pub(super) fn trim_history(&mut self) -> Result<()> {
        let (journal, name) = (&self.stream.journal, &self.stream.name);
        loop {
            let held = journal.first_positions();
            if self.trimmed_to.as_ref() != Some(&held) {
                self.spool.forget_slices(name, &held)?;
                self.trimmed_to = Some(held);
            }
            let fits = journal.size() + self.spool.slice_bytes(name)? <= journal.capacity();
            if fits || !journal.evict() {
                return Ok(());
            }
        }
    }
}

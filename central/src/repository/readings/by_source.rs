//! Reads a source's groups for all its devices together, as sinks do, wherever compaction has put them.

use anyhow::Result;
use weir_cdm::time::MILLISECOND;
use weir_query::source::TimedGroup;

use super::keys::{Selection, start_millis};
use super::{chunks, recent, segments};
use crate::database::Reader;
use crate::repository::encoding::chunk;

/// Visits, in no fixed order, each selected group whose slice is wanted, with the id of its device.
pub(crate) fn visit_groups(
    db: &Reader,
    selection: &Selection,
    is_wanted: impl Fn(i64) -> bool,
    mut visit: impl FnMut(i64, TimedGroup),
) -> Result<()> {
    for row in recent::select(db, selection)?.into_iter().filter(|row| is_wanted(row.slice)) {
        visit(row.device, row.decode()?);
    }
    let Selection { starts_millis, slices, .. } = selection;
    let window = starts_millis.start().saturating_mul(MILLISECOND)
        ..starts_millis.end().saturating_add(1).saturating_mul(MILLISECOND);
    for segment in segments::holding(db, selection)? {
        for (device, chunks) in chunks::of_segment(db, segment.id, segment.day)? {
            for timed in chunk::decode_groups(&chunks.clocks, &chunks.series, Some(&window))? {
                let slice = timed.group.slice;
                if starts_millis.contains(&start_millis(timed.group.period))
                    && slices.contains(&slice)
                    && is_wanted(slice)
                {
                    visit(device, timed);
                }
            }
        }
    }
    Ok(())
}

//! Lets a new generation of the catalogue begin with the entries of the one before.
//!
//! The catalogue says what the ids in frames stand for, and holds the hints that frames are compressed against. Each
//! start of a gateway begins a new generation of it, so that a box that was restored from a backup cannot give an id
//! a second meaning. The server can copy the entries that it has already, so they need not be sent again. An entry is
//! never changed or removed, so a catalogue that has gone out of date is begun from empty instead.

use weir_cdm::frame::Catalogue;
use weir_cdm::policy::Policy;

use super::registry::Registry;
use super::state::{self, RestoredState};

/// A catalogue with more entries than this for each device, measure and series is mostly outdated hints.
const MAX_ENTRIES_PER_SUBJECT: u32 = 16;

/// Returns the carried state of the generation `from` as one of the generation `to`. Returns `None` if it is
/// unreadable or of another generation, or if its catalogue should not be kept.
pub(super) fn inherit(bytes: &[u8], policy: &Policy, from: u32, to: u32) -> Option<Vec<u8>> {
    // The catalogue is empty unless the state is of the generation that it is read under.
    let RestoredState { registry, duplicates, mut sent_catalogue, decoder, alarm_limiter, .. } =
        state::read(bytes, policy, from).ok()?;
    if !is_current(&sent_catalogue.catalogue, &registry, policy) {
        return None;
    }
    sent_catalogue.generation = to;
    // A heartbeat does not defer the first frame after a start.
    let last_sent = None;
    Some(state::write(&registry, &duplicates, &sent_catalogue, last_sent, &decoder, &alarm_limiter))
}

/// Returns whether the catalogue suits the policy, and has nothing that a new one should be rid of.
fn is_current(catalogue: &Catalogue, registry: &Registry, policy: &Policy) -> bool {
    let subjects = catalogue.device_count() + catalogue.measure_count() + catalogue.series_count();
    // Hints describe one period's readings, so they are of no use for a period of another length.
    let period_hint = catalogue.as_of(catalogue.len()).period_hint();
    catalogue.stream() == Some(&policy.name)
        && catalogue.len() <= MAX_ENTRIES_PER_SUBJECT * subjects
        && period_hint.is_some_and(|hint| hint.period == policy.period.nanos())
        && registry.series.iter().all(|series| {
            let unit = registry.measures[series.measure as usize].settings.unit.as_deref();
            !series.is_expired(registry.today)
                && series.wire_id.is_none_or(|id| catalogue.series(id).unit == unit)
        })
}

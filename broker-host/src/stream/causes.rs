//! Counts, by cause, the values that a stream's module leaves out and the rows that it retimes.
//!
//! A frame's ledger has only the sums, so the module reports the open slice's counts in events. Users can replace
//! the module, so only causes that this gateway knows are kept, and the ledger decides what they add up to.

use weir_cdm::cause::CauseCounts;
use weir_cdm::control;
use weir_cdm::ledger::Ledger;

/// A longer report is ignored unread.
const MAX_REPORT_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct CauseTally {
    committed: CauseCounts,
    /// The module's latest report on the open slice.
    reported: CauseCounts,
}

impl CauseTally {
    /// Returns the counts of all committed slices.
    pub fn committed(&self) -> &CauseCounts {
        &self.committed
    }

    /// Takes the body of a `causes` event. It replaces the last, so a slice that is run again counts once.
    pub fn handle_report(&mut self, body: &[u8]) {
        if body.len() <= MAX_REPORT_BYTES
            && let Ok(counts) = control::decode(body)
        {
            self.reported = counts;
        }
    }

    /// Ends the open slice, whose frame has this ledger.
    pub fn handle_commit(&mut self, ledger: &Ledger) {
        self.committed += &std::mem::take(&mut self.reported).reconciled_with(ledger);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use weir_cdm::cause::Cause;

    use super::*;

    fn report(counts: &[(&str, u64)]) -> Vec<u8> {
        control::encode(&counts.iter().copied().collect::<BTreeMap<_, _>>())
    }

    #[test]
    fn a_slice_that_is_run_again_counts_once() {
        let mut tally = CauseTally::default();
        for count in [1, 2, 1, 2] {
            tally.handle_report(&report(&[("bad_quality", count), ("repeated_sample", count)]));
        }
        assert!(tally.committed().is_empty());
        tally.handle_commit(&Ledger { absent_values: 2, ..Ledger::default() });
        tally.handle_commit(&Ledger::default());
        assert_eq!(
            tally.committed().iter().collect::<Vec<_>>(),
            [(Cause::BadQuality, 2), (Cause::RepeatedSample, 2)]
        );
    }

    #[test]
    fn whatever_a_module_reports_adds_up_to_its_ledger() {
        let ledger = Ledger { absent_values: 3, refused_values: 2, retimed_rows: 1, ..Ledger::default() };
        let long_name = "x".repeat(MAX_REPORT_BYTES);
        for body in [
            Vec::new(),
            b"nonsense".to_vec(),
            report(&[("from_a_newer_module", 3)]),
            report(&[("no_value", u64::MAX), ("sentinel", u64::MAX)]),
            report(&[(long_name.as_str(), 1)]),
        ] {
            let mut tally = CauseTally::default();
            tally.handle_report(&body);
            tally.handle_commit(&ledger);
            assert_eq!(tally.committed().to_ledger(), ledger);
        }
    }
}

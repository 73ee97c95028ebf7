//! Tests that the built-in module hears of the Sparkplug messages that the gateway withholds from it.

use weir_cdm::ledger::Ledger;
use weir_cdm::time::SECOND;

use super::*;
use crate::disk::Memory;
use crate::host::Host;
use crate::journal::Writer;

const NOW: Time = 1_773_133_200 * SECOND;
const BIRTH: &str = "spBv1.0/g/NBIRTH/n";
const DATA: &str = "spBv1.0/g/NDATA/n";
/// A birth with `seq` 0, in which the Int32 `t` has the alias 1.
const BIRTH_PAYLOAD: [u8; 13] = [0x12, 9, 0x0a, 1, b't', 0x10, 1, 0x20, 3, 0x50, 2, 0x18, 0];

/// Returns a payload in which alias 1 has the value 5.
fn data_payload(seq: u8) -> [u8; 8] {
    [0x12, 4, 0x10, 1, 0x50, 5, 0x18, seq]
}

/// Returns the ledger of a slice that has a birth, then `between`, and then data with the number `seq`. The slice
/// is run twice, and must give the same frame and state.
fn ledger(module: &Arc<Module>, between: &[Record<'_>], seq: u8, quarantine: &BTreeSet<u64>) -> Ledger {
    let journal = Journal::open(Arc::new(Memory::default()), "s", 1 << 20).unwrap();
    let mut writer = Writer::begin(journal.clone(), 7);
    writer.add(&Record::Message { topic: BIRTH, payload: &BIRTH_PAYLOAD, arrival: NOW, retain: false });
    between.iter().for_each(|record| writer.add(record));
    writer.add(&Record::Message { topic: DATA, payload: &data_payload(seq), arrival: NOW, retain: false });
    writer.stage().unwrap();
    writer.publish();

    let checkpoint = Checkpoint { policy: "name = 's'\ntopic = 'spBv1.0/#'".into(), ..Checkpoint::default() };
    let pipeline = Pipeline { relay: module.clone(), limits: Limits::default(), decoder: None };
    let [live, replayed] = [(); 2].map(|()| {
        let start = SliceStart { run: 7, position: 0, generation: 7 };
        let mut slice = SliceRun::begin(&pipeline, &checkpoint, &journal, start).unwrap();
        slice.run_to(journal.next_position(), quarantine).unwrap();
        let end = SliceEnd { watermark: NOW, periodic: false, last: false };
        slice.force_cut(end, &mut Catalogue::default()).unwrap()
    });
    assert_eq!(live.frame.bytes, replayed.frame.bytes);
    assert_eq!(live.state, replayed.state);
    live.frame.header.ledger
}

#[test]
fn a_withheld_birth_voids_aliases_and_withheld_data_does_not() {
    let module = Host::new(Some(weir_testkit::compiled_modules())).unwrap().built_in().unwrap();
    let outcomes = |between: &[Record<'_>], seq| {
        let ledger = ledger(&module, between, seq, &BTreeSet::new());
        assert_eq!(ledger.messages(), ledger.counted + ledger.rejected + ledger.shed);
        [ledger.counted, ledger.rejected, ledger.shed]
    };
    let oversize = |topic| Record::Oversize { topic, size: 300_000, arrival: NOW };
    let shed = |topic, count| Record::Shed { topic, count, arrival: NOW };
    assert_eq!(outcomes(&[], 1), [2, 0, 0]);
    assert_eq!(outcomes(&[oversize(BIRTH)], 1), [1, 2, 0]);
    assert_eq!(outcomes(&[oversize(DATA)], 2), [2, 1, 0]);
    assert_eq!(outcomes(&[shed(DATA, 1), shed("", 2)], 4), [2, 0, 3]);
    assert_eq!(outcomes(&[shed("", 3)], 4), [1, 1, 3]);

    let not_told = ledger(&module, &[oversize(BIRTH)], 1, &BTreeSet::from([1]));
    assert_eq!([not_told.counted, not_told.rejected, not_told.quarantined], [2, 1, 0]);
}

#[test]
fn a_chained_frame_is_a_fault() {
    let timed = frame::TimedFrame::default();
    let mut catalogue = Catalogue::default();
    let alone = timed.encode(&catalogue, weir_cdm::policy::Encoding::Packed);
    assert!(read_frame(alone, false, &mut catalogue).is_ok());
    let first_of_chain = frame::Chain::default().encode(&timed, &catalogue, frame::Ack::Lazy);
    assert!(
        read_frame(first_of_chain, false, &mut catalogue).is_err_and(|fault| fault.0.contains("chained"))
    );
}

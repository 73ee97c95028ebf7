//! Tests that damage to a journal costs only the damaged records, and that a full one refuses more.

use super::*;
use crate::disk::Memory;

/// Appends a message whose payload is `number`, as a record of 50 bytes.
fn append(writer: &mut Writer, number: u64) -> io::Result<()> {
    writer.add(&Record::Message {
        topic: "a/b",
        payload: format!("{number:020}").as_bytes(),
        arrival: 0,
        retain: false,
    });
    let staged = writer.stage();
    if staged.is_ok() {
        writer.publish()
    } else {
        writer.discard()
    }
    staged
}

/// Returns a disk with a journal of run 7 that holds the numbers below `count`, 20 to a segment.
fn written(count: u64) -> Arc<Memory> {
    let disk = Arc::new(Memory::default());
    let mut writer = Writer::begin(Journal::open(disk.clone(), "Süd/1", 16_000).unwrap(), 7);
    (0..count).for_each(|number| append(&mut writer, number).unwrap());
    disk
}

/// Returns the numbers that can still be read, and how the run ends.
fn read_back(disk: Arc<Memory>) -> (Vec<u64>, Ahead) {
    let journal = Journal::open(disk, "Süd/1", 16_000).unwrap();
    let mut reader = Reader::new(journal.clone(), 7, 0);
    let mut numbers = Vec::new();
    loop {
        match reader.peek().unwrap() {
            Ahead::Records => {
                let Some((Record::Message { payload, .. }, size)) = reader.records().next() else {
                    panic!("not a message")
                };
                numbers.push(str::from_utf8(payload).unwrap().parse().unwrap());
                assert_eq!(numbers.last(), Some(&reader.position()));
                reader.consume(1, size);
            }
            Ahead::Gap(next) => reader = Reader::new(journal.clone(), 7, next),
            end => return (numbers, end),
        }
    }
}

#[test]
fn a_tail_torn_at_any_byte_costs_only_the_torn_record() {
    for length in 0..=500 {
        let disk = written(10);
        disk.open(&disk.list("").unwrap()[0].0).unwrap().truncate(length).unwrap();
        let torn = length % 50 != 0;
        assert_eq!(read_back(disk.clone()), ((0..length / 50).collect(), Ahead::End { torn }));
        assert_eq!(disk.list("").unwrap().iter().any(|(name, _)| name.contains("damaged")), torn);
    }
}

#[test]
fn a_damaged_byte_anywhere_costs_one_record() {
    for offset in 0..1000 {
        let disk = written(50);
        let name = &disk.list("").unwrap()[1].0;
        disk.open(name).unwrap().write_at(offset, &[!disk.read(name).unwrap()[offset as usize]]).unwrap();
        let expected = (0..50).filter(|&number| number != 20 + offset / 50).collect();
        assert_eq!(read_back(disk), (expected, Ahead::End { torn: false }), "{offset}");
    }
}

#[test]
fn a_zero_filled_segment_is_a_gap() {
    let disk = written(50);
    disk.write(&disk.list("").unwrap()[1].0, &[0; 1000]).unwrap();
    assert_eq!(read_back(disk).0, (0..20).chain(40..50).collect::<Vec<_>>());
}

#[test]
fn a_full_journal_refuses_until_its_oldest_part_is_committed() {
    let journal = Journal::open(Arc::new(Memory::default()), "s", 16_000).unwrap();
    let mut writer = Writer::begin(journal.clone(), 7);
    (0..320).for_each(|number| append(&mut writer, number).unwrap());
    assert!(append(&mut writer, 320).is_err());
    journal.release(7, 25);
    append(&mut writer, 320).unwrap();
    assert_eq!((journal.size(), journal.live()), (15_050, Some((7, 321))));
    assert_eq!(Reader::new(journal, 7, 0).peek().unwrap(), Ahead::Gap(20));
}

#[test]
fn a_newer_format_is_refused() {
    let disk = Arc::new(Memory::default());
    disk.write("s.000000000001.00000007.0.journal2", b"").unwrap();
    assert!(Journal::open(disk, "s", 1).err().unwrap().to_string().contains("upgrade"));
}

//! Tests both frame encodings on one small frame: round trips, and the refusal of invalid frames.

use ciborium::Value;
use weir_cdm::frame::*;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::{Detail, Encoding};
use weir_cdm::time::{MINUTE, SECOND};

const ENCODINGS: [Encoding; 2] = [Encoding::Plain, Encoding::Packed];

fn entries() -> Vec<Entry> {
    vec![
        Entry::Stream { name: "pump".into() },
        Entry::Device { dimensions: vec![("device".into(), "p1".into())] },
        Entry::Measure { name: "flow".into(), text: false, unit: Some("l/min".into()) },
        Entry::Series { device: 0, measure: 0 },
    ]
}

/// Returns a frame whose items are on no grid, and whose clock has a time that no item needs.
fn frame() -> Frame {
    let large = 1 << 70;
    let block = Block {
        series: 0,
        kind: Kind::Gauge,
        rows: Presence::Rows(vec![0, 1, 3, 4]),
        exponent: -1,
        rounded: false,
        total: Total { count: 4, sum: large + 367, min: 120, max: large },
        detail: Detail::Bounded,
        items: vec![Item { count: 3, low: 120, high: 125 }, Item { count: 1, low: large, high: large }],
        item_sums: Vec::new(),
        thresholds: vec!["13".parse().unwrap()],
        tolerance: "0.5".parse().unwrap(),
        lattice: 1,
        overlap: 0,
    };
    let clock =
        [(0, 61), (2, 63), (3, 63), (4, 119)].map(|(row, second)| Stamp { row, time: second * SECOND });
    let period = Period { start: MINUTE, length: MINUTE };
    Frame {
        header: Header {
            slice: Slice { run: 5, start: 1 << 61, length: 9, last: true },
            generation: 6,
            additions: Additions { first: 0, entries: entries() },
            watermark: 2 * MINUTE + 1_000_000,
            ledger: Ledger { counted: 5, shed: u64::MAX, ..Ledger::default() },
            ..Header::default()
        },
        groups: vec![Group { device: 0, period, rows: 5, clock: clock.into(), blocks: vec![block] }],
    }
}

fn catalogue() -> Catalogue {
    let mut catalogue = Catalogue::default();
    catalogue.extend(&frame().header.additions).unwrap();
    catalogue
}

/// Returns the frame's plain encoding as a CBOR tree, which a test can alter.
fn plain_value() -> Value {
    ciborium::from_reader(&frame().encode(&catalogue(), Encoding::Plain)[..]).unwrap()
}

/// Returns the value at a dotted path of map keys and array indices.
fn at<'a>(value: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(value, |value, step| match value {
        Value::Array(elements) => &mut elements[step.parse::<usize>().unwrap()],
        Value::Map(pairs) => &mut pairs.iter_mut().find(|pair| pair.0.as_text() == Some(step)).unwrap().1,
        _ => panic!("nothing at {path}"),
    })
}

/// Reads a plain frame as another program might write it: with stated lengths and no checksum.
fn decode_value(mut value: Value, catalogue: &mut Catalogue) -> Result<Frame, FrameError> {
    value.as_map_mut().unwrap().retain(|pair| pair.0.as_text() != Some("checksum"));
    let mut bytes = Vec::new();
    ciborium::into_writer(&value, &mut bytes).unwrap();
    Frame::decode(&bytes, catalogue)
}

#[test]
fn a_frame_comes_back_and_opens_with_no_catalogue() {
    for frame in [frame(), Frame::default()] {
        for encoding in ENCODINGS {
            let bytes = frame.encode(&catalogue(), encoding);
            let Header { slice, generation, .. } = frame.header;
            assert_eq!(open(&bytes), Ok(Envelope::Frame { slice, generation }));
            assert_eq!(Frame::decode(&bytes, &mut Catalogue::default()).as_ref(), Ok(&frame));
        }
    }
}

#[test]
fn tombstones_and_catalogues_are_told_from_frames() {
    let Header { slice, ledger, additions, .. } = frame().header;
    let tombstone = Tombstone { slice, from: -1, to: 7, ledger };
    let catalogue = encode_catalogue(9, &additions);
    assert_eq!(open(&tombstone.encode()), Ok(Envelope::Tombstone(tombstone)));
    assert_eq!(open(&catalogue), Ok(Envelope::Catalogue { generation: 9, additions }));
    for bytes in [tombstone.encode(), catalogue] {
        assert!(Frame::decode(&bytes, &mut Catalogue::default()).is_err());
    }
}

#[test]
fn a_plain_frame_is_ordinary_cbor() {
    let mut value = plain_value();
    let item = [61 * SECOND, 63 * SECOND, 3, 120, 125].map(Value::from);
    assert_eq!(*at(&mut value, "groups.0.blocks.0.items.0"), Value::Array(item.into()));
    assert_eq!(*at(&mut value, "groups.0.blocks.0.total.max"), Value::from(1_u128 << 70));
    assert_eq!(at(&mut value, "catalogue.entries.2.measure.name").as_text(), Some("flow"));
    value.as_map_mut().unwrap().reverse();
    assert_eq!(decode_value(value, &mut Catalogue::default()), Ok(frame()));
}

#[test]
fn each_broken_rule_is_named_and_leaves_the_catalogue_alone() {
    let cases: [(&str, i64, &str); 16] = [
        ("version", 3, "upgrade"),
        ("watermark", 5, "milliseconds"),
        ("slice.length", 1 << 62, "slice"),
        ("catalogue.entries.3.series.device", 1, "unknown id"),
        ("groups.0.device", 1, "unknown device"),
        ("groups.0.start", 1, "aligned"),
        ("groups.0.rows", 1 << 21, "more than 1048576 rows"),
        ("groups.0.rows", 6, "no time"),
        ("groups.0.stamps.0.1", 64 * SECOND, "out of order"),
        ("groups.0.blocks.0.series", 1, "unknown series"),
        ("groups.0.blocks.0.exponent", 431, "out of range"),
        ("groups.0.blocks.0.exponent", 0, "detail"),
        ("groups.0.blocks.0.total.min", 119, "extremes"),
        ("groups.0.blocks.0.total.sum", 367, "sum"),
        ("groups.0.blocks.0.items.0.2", 2, "add up"),
        ("groups.0.blocks.0.items.0.4", 130, "straddles"),
    ];
    for (path, number, cause) in cases {
        let mut value = plain_value();
        let mut catalogue = Catalogue::default();
        *at(&mut value, path) = number.into();
        let error = decode_value(value, &mut catalogue).unwrap_err().to_string();
        assert!(error.contains(cause), "{path}: {error}");
        assert!(catalogue.is_empty());
    }
}

#[test]
fn what_is_named_twice_is_refused() {
    let cases = [
        ("catalogue.entries", 1, "one device twice"),
        ("catalogue.entries", 2, "one measure twice"),
        ("catalogue.entries", 3, "one series twice"),
        ("groups", 0, "same device and start"),
        ("groups.0.blocks", 0, "blocks are out of order"),
    ];
    for (path, index, cause) in cases {
        let mut value = plain_value();
        let mut catalogue = Catalogue::default();
        let list = at(&mut value, path).as_array_mut().unwrap();
        list.push(list[index].clone());
        let error = decode_value(value, &mut catalogue).unwrap_err().to_string();
        assert!(error.contains(cause), "{path}: {error}");
        assert_eq!(catalogue, Catalogue::default());
    }
}

#[test]
fn a_dimension_may_not_hide_a_column_that_every_table_has() {
    let device = |name: &str| Entry::Device { dimensions: vec![(name.into(), "a".into())] };
    let mut catalogue = catalogue();
    assert!(catalogue.push(device("time")).is_err() && catalogue.push(device("gateway")).is_err());
    assert!(catalogue.push(device("site")).is_ok());
}

#[test]
fn periods_that_a_store_could_not_tell_apart_are_refused() {
    let at_zero = |length: i64| {
        let mut group = frame().groups.remove(0);
        group.period = Period { start: 0, length };
        group
    };
    let cases = [
        (vec![at_zero(2 * MINUTE), at_zero(4 * MINUTE)], "same device and start"),
        (vec![at_zero(2 * MINUTE + 1)], "whole milliseconds"),
    ];
    for (groups, cause) in cases {
        for encoding in ENCODINGS {
            let bytes = Frame { groups: groups.clone(), ..frame() }.encode(&catalogue(), encoding);
            let error = Frame::decode(&bytes, &mut Catalogue::default()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn no_single_flipped_bit_gets_through() {
    for encoding in ENCODINGS {
        let bytes = frame().encode(&catalogue(), encoding);
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(open(&flipped).is_err(), "{encoding:?}, bit {bit}");
        }
    }
}

#[test]
fn a_catalogue_takes_overlaps_and_refuses_gaps_and_conflicts() {
    let part = |range: std::ops::Range<usize>| Additions {
        first: range.start as u32,
        entries: entries()[range].into(),
    };
    let mut grown = Catalogue::default();
    assert_eq!(grown.extend(&part(0..2)), Ok(true));
    assert_eq!(grown.extend(&part(3..4)), Err(FrameError::MissingCatalogue { held: 2, needed: 3 }));
    assert_eq!(grown.extend(&Additions { first: 1, ..part(2..4) }), Err(FrameError::CatalogueConflict));
    assert_eq!(grown.extend(&part(1..4)), Ok(true));
    assert_eq!(grown.extend(&part(0..3)), Ok(false));
    assert_eq!((grown.since(2), grown.stream()), (part(2..4), Some("pump")));
    assert_eq!(grown.series(0), SeriesInfo { device: 0, measure: "flow", text: false, unit: Some("l/min") });
}

#[test]
fn a_readable_frame_has_names_times_and_decimals() {
    let frame = frame();
    let catalogue = catalogue();
    let json = serde_json::to_value(frame.readable(&catalogue)).unwrap();
    let group = &json["groups"][0];
    let series = &json["groups"][0]["series"][0];
    assert_eq!((&group["dimensions"]["device"], &series["measure"]), (&"p1".into(), &"flow".into()));
    let expected = serde_json::json!({
        "rows": [0, 3], "first": "1970-01-01T00:01:01Z", "last": "1970-01-01T00:01:03Z",
        "count": 3, "low": "12", "high": "12.5",
    });
    assert_eq!(series["items"][0], expected);
}

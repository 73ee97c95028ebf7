//! Programs that use the released names of renamed items still compile, and get the released values.

#![expect(deprecated, reason = "the deprecated names are what is tested")]

use serde::Deserialize;
use weir_cdm::billing::CONNECTION;
use weir_cdm::frame::{Allowance, Catalogue, Edition, Entry, Grid, Habit, Pace, Rule, Timing};
use weir_cdm::policy::{CsvOptions, Format, Policy};
use weir_cdm::time::MINUTE;
use weir_cdm::units::Budget;

#[test]
fn limits_keep_their_values() {
    assert_eq!(CONNECTION, 6_000);
    assert_eq!(Budget::SMALLEST_FOR_A_GATEWAY, 20_000);
    assert_eq!(Grid::MOST_OVERLAP, 3);
    assert_eq!(Rule::MOST_WORDS, 32);
    assert_eq!(Policy::SHORTEST_PERIOD.to_string(), "100ms");
    assert_eq!(Policy::LONGEST_PERIOD.to_string(), "31d");
    assert_eq!(Policy::MOST_SERIES, 200_000);
    assert_eq!(Policy::MOST_THRESHOLDS, 16);
    assert_eq!(Policy::MOST_ALARMS, 256);
}

#[test]
fn an_allowance_admits_a_band_of_twice_the_tolerance() {
    let allowance = Allowance::new(&"0.5".parse().unwrap(), -1, false);
    assert!(allowance.admits(100, 110));
    assert!(!allowance.admits(100, 111));
}

#[test]
fn hints_are_found_in_an_edition_and_keep_their_wire_keys() {
    let timing = Timing { origin: 0, period: MINUTE };
    let rule = Rule { tolerance: "2%".parse().unwrap(), ..Rule::default() };
    let pace = Pace { rows: 60, ..Pace::default() };
    let habit = Habit { activity: Habit::activity(5, 60), lattice: 1, ..Habit::default() };
    let mut catalogue = Catalogue::default();
    for entry in [
        Entry::Stream { name: "pump".into() },
        Entry::Device { dimensions: Vec::new() },
        Entry::Measure { name: "flow".into(), text: false, unit: None },
        Entry::Series { device: 0, measure: 0 },
    ] {
        catalogue.push(entry).unwrap();
    }
    for (key, entry) in [
        ("timing", Entry::Timing(timing)),
        ("rule", Entry::Rule(rule.clone())),
        ("pace", Entry::Pace(pace)),
        ("habit", Entry::Habit(habit)),
    ] {
        assert!(serde_json::to_value(&entry).unwrap().get(key).is_some(), "{key}");
        catalogue.push(entry).unwrap();
    }

    let edition: Edition<'_> = catalogue.as_of(catalogue.len());
    assert_eq!(edition.timing(), Some(&timing));
    assert_eq!(edition.rule(0), Some(&rule));
    assert_eq!(edition.pace(0), Some(&pace));
    assert_eq!(edition.habit(0), Some(&habit));
    assert_eq!(catalogue.as_of(catalogue.len() - 1).habit(0), None);
}

#[test]
fn a_policys_format_and_csv_options_keep_their_released_types() {
    let text = "name = 's'\ntopic = 't'\nformat = 'cbor'\ncsv.delimiter = ';'";
    let options = CsvOptions {
        delimiter: Some(';'),
        encoding: None,
        header_line: None,
        time_column: None,
        date_order: None,
        decimal_mark: None,
    };
    let through_serde = Policy::deserialize(text.parse::<toml::Table>().unwrap()).unwrap();
    for policy in [Policy::from_toml(text).unwrap(), through_serde] {
        let is_cbor = match policy.format.unwrap() {
            Format::Cbor => true,
            Format::Json | Format::Senml | Format::Influx | Format::Opcua | Format::Sparkplug => false,
        };
        assert!(is_cbor);
        assert_eq!(policy.csv, options);
    }
}

//! Tests the times of CSV files: hour 24, zones in headers, dates with dots, and the hour that the clocks repeat.

use jiff::Timestamp;
use jiff::tz::TimeZoneDatabase;
use weir_cdm::time::{HOUR, MINUTE, SECOND, Time, rfc3339};
use weir_relay::files::Records;

use crate::{decode, full_rows, policy, read_file};

/// 2025-10-26T01:00:00Z, when the clocks in Berlin went back from 03:00 to 02:00.
const CHANGE: Time = 1_761_440_400 * SECOND;

/// Returns the time of a file's last row, and its notes.
fn last_time(keys: &str, file: &str) -> (String, String) {
    let (rows, notes) = read_file(&policy("t", keys), file).expect(file);
    (rows.last().unwrap().split(' ').next().unwrap().into(), notes.join("\n"))
}

#[test]
fn hour_24_ends_its_day_in_files_and_payloads() {
    for (keys, file) in [
        ("", "time,v\n2025-02-28 24:00,1\n"),
        ("", "time,v\n2025-02-28T24:00:00Z,1\n"),
        ("", "Datum;Zeit;v\n28.02.2025;24:00:00;1\n"),
        ("", "time,v\n202502282400,1\n"),
        ("time_format = '%Y%m%d%H'", "time,v\n2025022824,1\n"),
    ] {
        assert_eq!(last_time(keys, file).0, "2025-03-01T00:00:00Z", "{file}");
    }
    assert!(read_file(&policy("t", ""), "date,time,v\n2025-02-28,23:00,1\n2025-02-28,24:30,1\n").is_err());
    let decoded = decode("", r#"{"time": "2026-03-09 24:00:00", "v": 1}"#);
    assert_eq!(full_rows(&decoded), ["2026-03-10T00:00:00Z [] v=1"]);
}

#[test]
fn a_zone_in_the_header_is_used_and_noted() {
    for (header, hour) in [
        ("Date Time, GMT-05:00", "17:00"),
        ("Time (UTC+1)", "11:00"),
        ("Timestamp [UTC +05:30]", "06:30"),
        ("Time UTC+5.5", "06:30"),
        ("time_gmt-0300", "15:00"),
        ("Time (UTC−2)", "14:00"),
        ("Time (+09:00)", "03:00"),
        ("Date/Time (Europe/Berlin)", "10:00"),
        ("Zeit (MESZ)", "10:00"),
        ("Date-Time (EDT)", "16:00"),
    ] {
        let (time, notes) = last_time("", &format!("\"{header}\",v\n2025-07-01 12:00,1\n"));
        assert_eq!(time, format!("2025-07-01T{hour}:00Z"), "{header}");
        assert!(notes.contains("as the header") && !notes.contains("name no zone"), "{notes}");
    }
    assert_eq!(last_time("", "Date,Time (GMT+2),v\n2025-07-01,12:00,1\n").0, "2025-07-01T10:00:00Z");
    assert_eq!(
        last_time("", "TimeUTC,v\n2025-07-01 12:00,1\n"),
        ("2025-07-01T12:00:00Z".into(), String::new())
    );
    assert!(last_time("", "Time (outcome),v\n2025-07-01 12:00,1\n").1.contains("name no zone"));
}

#[test]
fn an_abbreviation_stops_the_file_only_where_its_zones_disagree() {
    for header in ["Time (CET)", "time_cet"] {
        let winter = format!("{header},v\n2025-01-10 12:00,1\n");
        assert_eq!(last_time("", &winter).0, "2025-01-10T11:00:00Z");
        for later in ["2025-07-01 12:00", "2025-10-26 02:30"] {
            let error = read_file(&policy("t", ""), &format!("{winter}{later},2\n")).unwrap_err();
            assert_eq!((error.line, error.remedies().len()), (Some(3), 2), "{error}");
        }
    }
    assert!(read_file(&policy("t", ""), "Time (CEST/CET),v\n2025-01-10 12:00,1\n").is_err());
    for header in ["Est. time", "Ist-Zeit"] {
        assert_eq!(last_time("", &format!("{header},v\n2025-07-01 12:00,1\n")).0, "2025-07-01T12:00:00Z");
    }
}

#[test]
fn daily_rows_of_several_devices_may_have_a_column_of_clock_times() {
    let file = "day,meter,peak_at,kw\n2025-05-20,a,06:15,1\n2025-05-20,b,18:40,2\n";
    let (rows, _) = read_file(&policy("t/{meter}", "csv.time_column = 'day'"), file).unwrap();
    assert_eq!(rows[1], "2025-05-20T00:00:00Z [meter=b] peak_at=\"18:40\" kw=2");
}

#[test]
fn a_cell_outranks_the_policy_and_the_policy_the_header() {
    assert_eq!(last_time("", "Time (CET),v\n2025-07-01 12:00+02:00,1\n").0, "2025-07-01T10:00:00Z");
    let (time, notes) = last_time("time_zone = '+03:00'", "Time (UTC+1),v\n2025-07-01 12:00,1\n");
    assert!(time == "2025-07-01T09:00:00Z" && notes.contains("although the header"), "{time} {notes}");
}

#[test]
fn a_dotted_date_that_has_another_reading_is_noted() {
    let (time, notes) = last_time("", "time,v\n01.01.2025 08:15,1\n01.02.2025 09:00,2\n");
    assert!(time == "2025-02-01T09:00:00Z" && notes.contains("day first"), "{time} {notes}");
    assert!(last_time("", "time,v\n25.06.30 08:00,1\n25.06.30 09:00,2\n").1.contains("csv.date_order"));
    assert!(!last_time("", "time,v\n01.02.2025 08:00,1\n13.02.2025 09:00,2\n").1.contains("day first"));
}

#[test]
fn a_time_that_the_clocks_skip_is_noted() {
    let (time, notes) = last_time("time_zone = 'Europe/Berlin'", "time,v\n2025-03-30 02:30,1\n");
    assert!(time == "2025-03-30T01:30:00Z" && notes.contains("clocks skip"), "{time} {notes}");
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    time: Time,
    device: usize,
}

fn local(time: Time) -> String {
    let berlin = TimeZoneDatabase::bundled().get("Europe/Berlin").unwrap();
    berlin.to_datetime(Timestamp::from_nanosecond(time.into()).unwrap()).to_string()
}

/// Writes readings in Berlin's local time, and checks that each is read with its true time.
#[track_caller]
fn assert_times_survive(readings: &[Reading], topic: &str) {
    let rows = readings.iter().map(|reading| format!("{},d{},0\n", local(reading.time), reading.device));
    let file = format!("time,device,v\n{}", rows.collect::<String>());
    let records = Records::open(file.as_bytes(), &policy(topic, "time_zone = 'Europe/Berlin'")).unwrap();
    let times: Vec<_> = records.map(|record| rfc3339(record.unwrap().time)).collect();
    assert_eq!(times, readings.iter().map(|reading| rfc3339(reading.time)).collect::<Vec<_>>(), "{file}");
}

#[test]
fn both_passes_of_the_repeated_hour_are_told_apart_in_any_usual_order() {
    for (step, devices) in [(HOUR, 1), (HOUR, 3), (30 * MINUTE, 1), (15 * MINUTE, 2), (MINUTE, 2)] {
        let times = (CHANGE - 3 * HOUR..CHANGE + 3 * HOUR).step_by(step as usize);
        let by_time: Vec<_> =
            times.flat_map(|time| (0..devices).map(move |device| Reading { time, device })).collect();
        let mut by_device = by_time.clone();
        by_device.sort_by_key(|reading| reading.device);
        let mut side_by_side = by_time.clone();
        side_by_side.sort_by_key(|reading| local(reading.time));
        // With no dimension, the devices' rows look like several rows of one device at each time.
        assert_times_survive(&by_time, "t");
        for mut readings in [by_time, by_device, side_by_side] {
            assert_times_survive(&readings, "t/{device}");
            readings.reverse();
            assert_times_survive(&readings, "t/{device}");
        }
    }
}

#[test]
fn a_row_that_is_doubled_or_late_does_not_begin_the_second_pass() {
    let minutes = (-180..180).map(|minute| Reading { time: CHANGE + minute * MINUTE, device: 0 });
    let mut doubled: Vec<_> = minutes.clone().collect();
    doubled.insert(140, doubled[140]);
    let mut late: Vec<_> = minutes.collect();
    late[20..26].rotate_left(1);
    late[140..146].rotate_left(1);
    for mut readings in [doubled, late] {
        assert_times_survive(&readings, "t/{device}");
        readings.reverse();
        assert_times_survive(&readings, "t/{device}");
    }
}

#[test]
fn a_device_that_seldom_reports_follows_the_others_through_the_repeated_hour() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut time = CHANGE - 2 * HOUR;
        let mut next = |_| {
            time += random.i64(1..10) * MINUTE;
            Reading { time, device: random.usize(..12) }
        };
        assert_times_survive(&(0..60).map(&mut next).collect::<Vec<_>>(), "t/{device}");
    }
}

#[test]
fn a_spreadsheets_days_run_through_the_repeated_hour_too() {
    let file = "time,v\n45956.04166667,1\n45956.08333334,1\n45956.08333334,1\n";
    assert!(
        last_time("time_zone = 'Europe/Berlin'\ntime_unit = 'spreadsheet'", file)
            .0
            .starts_with("2025-10-26T01:00:00")
    );
}

//! Tests CSV in the forms that people save. Each must give the same rows as the clean file, or an error that
//! says what to do.

use std::io::Read;

use weir_cdm::policy::Policy;
use weir_relay::files::{Records, guess_policy};

use crate::{policy, read_file};

const CLEAN: &str =
    "time,device,flow,motor_temp\n2024-01-31T13:05:00Z,Süd,1234.5,-0.25\n2024-02-01T00:00:00Z,p2,,7\n";
const ROWS: [&str; 2] = [
    "2024-01-31T13:05:00Z [device=Süd] flow=1234.5 motor_temp=-0.25",
    "2024-02-01T00:00:00Z [device=p2] motor_temp=7",
];

/// Returns a policy for [`CLEAN`], with `keys` as further lines of TOML.
fn pump(keys: &str) -> Policy {
    policy("sdm/{device}", &format!("tolerance = {{ flow = 1, motor_temp = 0.1 }}\n{keys}"))
}

/// Returns [`CLEAN`] with other text for the time column's header and its two cells.
fn with_times(header: &str, first: &str, second: &str) -> String {
    CLEAN
        .replacen("time", header, 1)
        .replace("2024-01-31T13:05:00Z", first)
        .replace("2024-02-01T00:00:00Z", second)
}

/// Returns the content of [`CLEAN`] in many layouts, locales and encodings.
fn saved_forms() -> Vec<Vec<u8>> {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let european = CLEAN.replace(',', ";").replace('.', ",");
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n").trim_end()),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ", ").replace("p2", "\"p2\""),
        CLEAN.replace('\n', ",\n\n,,,,\n"),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace("-0.25", "−2.5E-01"),
        CLEAN.replace("1234.5", "1234.5 l/min").replace(",,", ",n/a,"),
        CLEAN.replace("time,device,flow,motor_temp", "TIME ,Device,Flow [l/min],Motor Temp (°C)"),
        CLEAN.replace("motor_temp\n", "motor_temp\nUTC,,l/min,°C\n") + "Total,,1234.5,6.75\n",
        format!(
            "Pump report, north, all of it, draft, 2\nExported:,2024-03-01\n# note\n,Details,Values,\n{CLEAN}"
        ),
        format!("# {CLEAN}time,device,flow,motor_temp\n"),
        format!("sep=;\n{european}"),
        european.replace("1234,5", "1.234,5"),
        with_times("Date,Time", "31/01/2024,13:05", "01/02/2024,00:00"),
        with_times("Time,Date", "1:05:00 PM,1/31/24", "12:00:00 AM,2/1/24"),
        with_times("Datum,Uhrzeit", "2024-01-31 00:00:00,13:05:00", "2024-02-01 00:00:00,00:00:00"),
        with_times("Recorded", "31 Jan 2024 13:05", "1 Feb 2024"),
        with_times("Timestamp", "31.01.24 13:05", "01.02.24 00:00"),
        with_times("time (ms)", "1706706300000", "1706745600000"),
        with_times("created_at", "1706706300", "1706745600.0"),
        with_times("time", "20240131130500", "20240201000000"),
        with_times(
            "date,timestamp",
            "2024-01-31,2024-01-31T18:35:00+05:30",
            "2024-01-31,2024-01-31T19:00-0500",
        ),
    ];
    let legacy = CLEAN.chars().map(|c| c as u8).collect();
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain([legacy, utf16(CLEAN), utf16(&format!("\u{feff}{european}"))])
        .collect()
}

#[test]
fn every_saved_form_gives_the_clean_rows_with_or_without_a_policy() {
    for form in saved_forms() {
        let text = String::from_utf8_lossy(&form);
        let guessed = Policy::from_toml(&guess_policy(&form[..], "pump").expect(&text)).unwrap();
        for policy in [pump(""), guessed] {
            assert_eq!(read_file(&policy, &form).expect(&text).0, ROWS, "{text}");
        }
    }
}

#[test]
fn what_is_ambiguous_names_its_line_and_the_option_that_settles_it() {
    let one_row = |time: &str, flow: &str| format!("time;device;flow\r\n\r\n{time};p;{flow}\r\n");
    for (file, option, keys, expected) in [
        (
            one_row("01/02/2024 10:00", "1"),
            "date_order",
            "csv.date_order = 'mdy'",
            "2024-01-02T10:00:00Z [device=p] flow=1",
        ),
        (
            one_row("24/02/01 10:00", "1"),
            "date_order",
            "csv.date_order = 'ymd'",
            "2024-02-01T10:00:00Z [device=p] flow=1",
        ),
        (
            one_row("2024-01-02", "1,234"),
            "decimal_mark",
            "csv.decimal_mark = ','",
            "2024-01-02T00:00:00Z [device=p] flow=1.234",
        ),
        (
            one_row("2024-01-02", "1.234"),
            "decimal_mark",
            "csv.decimal_mark = ','",
            "2024-01-02T00:00:00Z [device=p] flow=1234",
        ),
        (
            one_row("45322,5", "1"),
            "time_unit",
            "time_unit = 'spreadsheet'",
            "2024-01-31T12:00:00Z [device=p] flow=1",
        ),
        (
            one_row("2024013113", "1"),
            "time_format",
            "time_format = '%Y%m%d%H'",
            "2024-01-31T13:00:00Z [device=p] flow=1",
        ),
        (one_row("2024-01-02", "<5"), "sentinels", "sentinels.flow = ['<5']", ""),
    ] {
        let error = read_file(&pump(""), &file).expect_err(&file);
        assert!(error.line == Some(3) && error.cause.contains(option), "{error}");
        assert_eq!(read_file(&pump(keys), &file).unwrap().0.concat(), expected);
    }
}

#[test]
fn faults_are_errors_and_never_other_numbers() {
    for (file, line, cause) in [
        (CLEAN.replace("1234.5", "1234,5"), Some(2), "beyond the header"),
        (CLEAN.replace("1234.5", "1234,5").replace('\n', ",\n"), Some(2), "no name"),
        (CLEAN.replace(",7", ",\"7,5\""), Some(3), "decimal mark"),
        (CLEAN.replace("p2", "\"p2") + "2024-02-02,p3,1,1\n", Some(3), "never closes"),
        (CLEAN.replace("p2", "a/b"), Some(3), "dimensions = [\"device\"]"),
        (CLEAN.replace("02-01", "02-30"), Some(3), "2024-02-30"),
        (CLEAN.replace("device", "unit"), Some(1), "needs a column \"device\""),
        (CLEAN.replace("flow,motor_temp", "Flow (l/s),Flow (l/min)"), Some(1), "could both be"),
        (CLEAN.replace("flow,motor_temp", "ts,ts_"), Some(1), "two columns"),
        (with_times("time", "31/01/2024", "02/13/2024"), Some(3), "order"),
        (with_times("time", "13:05:00", "13:06:00"), Some(2), "not a date"),
        (with_times("time", "1.70671E+12", "1.70675E+12"), Some(2), "lost its last digits"),
        (with_times("start,end", "2024-01-31,2024-02-01", "2024-02-01,2024-02-02"), Some(1), "time_column"),
        (CLEAN.split_once('\n').unwrap().1.into(), None, "no line names the columns"),
        (with_times("date,time", "2024-01-31,1305", "2024-02-01,0000"), Some(1), "time_format"),
        ("PK\u{3}\u{4}".into(), None, "save the sheet as CSV"),
    ] {
        let error = read_file(&pump(""), &file).expect_err(&file);
        assert!(error.line == line && error.cause.contains(cause), "{file}\n{error}");
    }
    assert!(read_file(&pump("format = 'cbor'"), CLEAN).unwrap_err().cause.contains("format"));
}

#[test]
fn assumptions_and_skipped_rows_are_noted() {
    assert_eq!(read_file(&pump(""), CLEAN).unwrap().1, [""; 0]);
    let file = "Report\ntime,device,flow\n2024-01-31 13:05,p,ERR\nTotal,,1\n2024-01-31 13:06,,2\n,p,3\n2024-01-31 13:07,p\n";
    let notes = read_file(&pump(""), file).unwrap().1.join("\n");
    for expected in [
        "read as UTC",
        "\"motor_temp\"",
        "header: 1, on line 1",
        "no reading: 1, on line 3",
        "no time: 2, the first on line 4",
        "no text: 1, on line 5",
        "cut short: 1, on line 7",
    ] {
        assert!(notes.contains(expected), "{expected}\n{notes}");
    }
}

#[test]
fn rows_decode_under_any_mapping_keys() {
    for (topic, keys) in [
        ("sdm/{device}", "preset = 'the-things-stack'"),
        (
            "sdm/{device}",
            "preset = 'zigbee2mqtt'\ntime_unit = 's'\ndecimal_mark = ','\ntime_zone = 'Asia/Tokyo'",
        ),
        ("v1/gateway/telemetry", "preset = 'thingsboard'"),
        ("sdm", "rows = 'a.b'\nroot = 'c'\ndimensions = { device = 'a.id.0' }"),
    ] {
        assert_eq!(read_file(&policy(topic, keys), CLEAN).unwrap().0, ROWS, "{keys}");
    }
    let renamed = pump("rename = { Q = 'flow' }\nexclude = 'junk'\nstates = 'lot'");
    let rows =
        read_file(&renamed, "time,device,q,junk,LOT\n2024-01-31,p,1,1;2,007\n2024-01-31,p,2,3,\n").unwrap().0;
    assert_eq!(rows[0], r#"2024-01-31T00:00:00Z [device=p] flow=1 lot="007""#);
    let rows = read_file(&policy("a/#", ""), "time,topic,v\n2024-01-31,a/b/c,1\n").unwrap().0;
    assert_eq!(rows, ["2024-01-31T00:00:00Z [topic=a/b/c] v=1"]);
}

#[test]
fn declared_columns_and_encodings_are_used() {
    let keys = "time_format = '%d%m%y %H%M'\n[csv]\ntime_column = ['d', 'h']\nencoding = 'windows-1251'\ndelimiter = ' '\nheader_line = 2";
    let file = b"time of the day\nh d device flow\n1305 310124 \xde\xe3 1\n";
    assert_eq!(read_file(&pump(keys), file).unwrap().0, ["2024-01-31T13:05:00Z [device=Юг] flow=1"]);
}

#[test]
fn local_times_run_on_through_the_repeated_hour() {
    let local = ["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"];
    let file: String = local.iter().map(|clock| format!("2025-10-26 {clock},p,1\n")).collect();
    let file = format!("time,device,flow\n{file}");
    let times: Vec<_> = Records::open(file.as_bytes(), &pump("time_zone = 'Europe/Berlin'"))
        .unwrap()
        .map(|record| record.unwrap().time)
        .collect();
    assert!(
        times.len() == 8 && times.windows(2).all(|pair| pair[1] - pair[0] == 20 * weir_cdm::time::MINUTE)
    );
}

#[test]
fn guessing_tells_devices_from_states_and_measures() {
    let file = "time,mote_id,Room,Status,Door,Temp (°C),Temp (°F),Gateway\n\
        2024-01-31T00:00Z,7,a/b,ok,ON,1,33.8,g\n2024-01-31T00:10Z,7,a/b,ok,OFF,2,35.6,g\n";
    let policy = Policy::from_toml(&guess_policy(file.as_bytes(), "motes").unwrap()).unwrap();
    assert_eq!(policy.period.to_string(), "1h");
    let expected = r#"2024-01-31T00:00:00Z [mote_id=7 gateway_=g room=a/b] status="ok" door=true Temp (°C)=1 Temp (°F)=33.8"#;
    assert_eq!(read_file(&policy, file).unwrap().0[0], expected);
}

/// A file with no end.
struct Endless(std::iter::Cycle<std::str::Bytes<'static>>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        Ok(buffer.iter_mut().zip(&mut self.0).map(|(place, byte)| *place = byte).count())
    }
}

#[test]
fn files_stream_and_an_open_quote_does_not_take_them_whole() {
    let rows =
        || Endless("2024-02-01T00:00:00.123456789Z,a device with quite a long name,1,2\n".bytes().cycle());
    let record =
        Records::open(CLEAN.as_bytes().chain(rows()), &pump("")).unwrap().nth(20_000).unwrap().unwrap();
    assert_eq!(record.line, 20_002);
    let broken = format!("{CLEAN}\"");
    let error =
        Records::open(broken.as_bytes().chain(rows()), &pump("")).unwrap().find_map(Result::err).unwrap();
    assert!(error.line == Some(4) && error.cause.contains("runs on"), "{error}");
}

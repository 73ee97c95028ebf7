//! Tests reading CSV files as static tables.

use weir_cdm::policy::DecimalMark;
use weir_relay::files::{read_static_table, read_table};

/// Returns a table's header and rows, with a bar between cells.
fn lines(file: impl AsRef<[u8]>, settings: &str) -> Vec<String> {
    let file = file.as_ref();
    let table = read_static_table(file, settings).unwrap_or_else(|error| panic!("{error}"));
    [&table.columns].into_iter().chain(&table.rows).map(|row| row.join("|")).collect()
}

#[test]
fn every_saved_form_gives_the_clean_table() {
    let clean = "site,limit,note,since\n007,1.5,\"Süd, b\",2023-11-23\n008,1200,,\n";
    let expected = ["site|limit|note|since", "007|1.5|Süd, b|2023-11-23", "008|1200||"];
    for form in [
        clean,
        "\u{feff}Limits;;\r\n\r\nsite;limit;note;since\r\n007;1,5;Süd, b;23.11.2023\r\n008;1.200\r\n",
        "sep=|\nsite|limit|note|since\n007|1.5|Süd, b|11/23/2023\n008|1,200||n/a\n",
        "Limits, draft\nExported:,2024-03-01\nsite,limit,note,since\n007,1.5,\"Süd, b\",23 Nov 2023\n008,1200,,-\n",
        "```csv\nsite\tlimit\tnote\tsince\t\n007\t1.5\tSüd, b\t2023/11/23\t\n008\t1200\t\t\t\n```\n",
    ] {
        assert_eq!(lines(form, ""), expected, "{form}");
    }
    assert_eq!(lines(clean.chars().map(|c| c as u8).collect::<Vec<_>>(), ""), expected);
    assert_eq!(lines(clean.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), ""), expected);
}

#[test]
fn text_and_codes_stay_as_they_are() {
    for file in [
        "site\nnorth\nsouth\n",
        "site,town\n",
        "# of pumps,2024\n3,1.10\n",
        "a,b\ntime,date\nNone,n/a\n",
        "firmware,day,rating,phone\n1.2.10,20240131,5 kW,555 123 456\n",
    ] {
        assert_eq!(lines(file, ""), file.replace(',', "|").lines().collect::<Vec<_>>());
    }
    assert_eq!(lines("site,limit\nNone,n/a\nb,2\n", ""), ["site|limit", "None|", "b|2"]);
    let table = read_static_table(&b"site,limit\na,1\nb,2\nc,high\n"[..], "").unwrap();
    assert!(table.notes[0].contains("kept as text, since \"high\" on line 4"), "{:?}", table.notes);
}

#[test]
fn iso_dates_stay_as_they_are_beside_a_word_or_under_a_zone() {
    let file = "a,until\nx,2024-02-13\ny,2024-02-14\nz,never\n";
    assert_eq!(lines(file, ""), ["a|until", "x|2024-02-13", "y|2024-02-14", "z|never"]);
    let notes = read_static_table(file.as_bytes(), "").unwrap().notes;
    assert!(notes[0].contains("since \"never\" on line 4 is not a date"), "{notes:?}");
    assert_eq!(lines("a,delivery_est\nx,2024-07-13\n", "")[1], "x|2024-07-13");
}

#[test]
fn settings_and_headers_apply_as_they_do_to_readings() {
    assert_eq!(
        lines(b"\xde\xe3 1\n", "[csv]\nencoding = 'windows-1251'\ndelimiter = ' '\ncolumns = ['a', 'a']"),
        ["a|a_2", "Юг|1"]
    );
    assert_eq!(lines("a,at\nx,31.12.2024 24:00\n", "")[1], "x|2025-01-01T00:00:00");
    assert_eq!(lines("a,at\nx,2025-07-01\n", "time_zone = 'Europe/Berlin'")[1], "x|2025-06-30T22:00:00Z");
    assert_eq!(lines("a,at (UTC+2)\nx,1 Jul 2025 12:00\n", "")[1], "x|2025-07-01T10:00:00Z");
    assert_eq!(lines("a,at\nx,310124\n", "time_format = '%d%m%y'")[1], "x|2024-01-31");
    assert_eq!(lines("a,until\nx,31.12.9999\n", "")[1], "x|9999-12-31");
    assert_eq!(read_table(&b"a;b\nx;1,234\n"[..], Some(DecimalMark::Comma)).unwrap().1, [["x", "1.234"]]);
    assert!(read_static_table(&b"a,b\n"[..], "csv.order = 1").unwrap_err().cause.contains("date_order"));
}

#[test]
fn every_remedy_of_every_error_gives_the_right_cells() {
    for (file, line, outcomes) in [
        ("a;b\nx;1,234\n", 2, &["x|1234", "x|1.234"][..]),
        ("a;b\nx;1.5\ny;2,5\n", 3, &["y|", "y|2,5"]),
        ("a,b\nx,01/02/2024\n", 2, &["x|2024-02-01", "x|2024-01-02", "x|01/02/2024"]),
        ("a,b\nx,13.02.2024\ny,14.02.2024\nz,never\n", 4, &["z|", "z|never"]),
        ("a,b (CET)\nx,2025-07-01 12:00\n", 2, &["x|2025-07-01T10:00:00Z", "x|2025-07-01T11:00:00Z"]),
        ("a,b\nx,1,5\ny,2,5\n", 2, &["y|2|5"]),
    ] {
        let error = read_static_table(file.as_bytes(), "").unwrap_err();
        assert_eq!(error.line, Some(line), "{error}");
        let last_rows: Vec<_> =
            error.remedies().iter().map(|it| lines(file, &it.toml).pop().unwrap()).collect();
        assert_eq!(last_rows, outcomes, "{error}");
    }
}

fn notes(file: &str, settings: &str) -> String {
    read_static_table(file.as_bytes(), settings).unwrap().notes.join("\n")
}

#[test]
fn a_typeset_minus_or_a_listed_word_leaves_a_column_of_numbers() {
    assert_eq!(lines("a,b\nx,2.5\ny,−30\n", "")[2], "y|-30");
    let file = "a,most\nx,10\ny,9\nz,TBC\n";
    let note = notes(file, "");
    assert_eq!(lines(file, note.split_once(", set ").unwrap().1)[3], "z|");
}

#[test]
fn codes_that_become_numbers_are_noted() {
    let noted = notes("site,fw,serial\nleeds,1.10,12E3\nyork,1.1,14E2\n", "");
    for part in ["\"1.10\" is 1.1;", "\"12E3\" is 12000;", "\"fw\"::text"] {
        assert!(noted.contains(part), "{noted}");
    }
    assert_eq!(notes("site,cap,code\nleeds,10,007\nyork,1.5,1.10\n", ""), "");
}

#[test]
fn a_header_that_looks_like_a_row_is_noted() {
    for file in ["leeds,10\nyork,20\n", "leeds,north\nyork,north\n"] {
        let note = notes(file, "");
        let settings = &note[note.find("csv.columns").expect(file)..];
        assert_eq!(lines(file, settings)[1..], file.replace(',', "|").lines().collect::<Vec<_>>());
        assert_eq!([notes(file, settings), notes(file, "csv.header_line = 1")], ["", ""]);
    }
}

#[test]
fn a_row_of_units_is_skipped_and_a_total_is_noted() {
    let file = "site,cap\n,(kW)\nleeds,10\nyork,20\nTotal,30\n";
    assert_eq!(lines(file, ""), ["site|cap", "leeds|10", "york|20", "Total|30"]);
    let noted = notes(file, "");
    assert!(
        noted.contains("units skipped: 1, on line 2") && noted.contains("\"skip\": 1, on line 5"),
        "{noted}"
    );
    assert_eq!(lines(file, "csv.totals = 'skip'"), ["site|cap", "leeds|10", "york|20"]);
    let facts = "unit,meaning\nkW,\nV,volts\n";
    assert_eq!((lines(facts, "").len(), notes(facts, "")), (3, String::new()));
}

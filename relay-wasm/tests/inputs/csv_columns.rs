//! Tests the columns of CSV files: headers that are missing, repeated or changed, units, mixed content and totals.

use weir_cdm::policy::Policy;
use weir_relay::files::guess_policy;

use crate::{policy, read_file};

/// Returns a file's rows without their times, and its notes.
fn values(policy: &Policy, file: &str) -> (Vec<String>, String) {
    let (rows, notes) = read_file(policy, file).expect(file);
    let without_time = |row: &String| row.split_once(' ').unwrap().1.replace("[] ", "");
    (rows.iter().map(without_time).collect(), notes.join("\n"))
}

fn guessed(file: &str) -> Policy {
    Policy::from_toml(&guess_policy(file.as_bytes(), "s").expect(file)).unwrap()
}

#[test]
fn the_policy_names_the_columns_of_a_file_with_no_header() {
    let keys = "csv.columns = ['time', 'v', 'v']";
    for file in [
        "2025-05-20 06:00,1.5,2\n",
        "2025-05-20 06:00;1,5;2;\n",
        "Logger 7\n\n2025-05-20 06:00\t1.5\t2\n",
        "when,a,b\n2025-05-20 06:00,1.5,2\nwhen,a,b\n",
    ] {
        assert_eq!(values(&policy("t", keys), file).0, ["v=1.5 v_2=2"], "{file}");
    }
    let replacing = policy("t", "csv.columns = ['time', 'x']\ncsv.header_line = 1");
    assert_eq!(values(&replacing, "time,1\n2025-05-20,1\ntime,1\n2025-05-21,2\n").0, ["x=1", "x=2"]);
}

#[test]
fn a_repeated_name_is_numbered() {
    let file = "time,Temp (°C),v,Temp (°C),v_2,v,time\n2025-05-20 06:00,1,2,3,4,5,2025-05-20 06:00\n";
    let (rows, notes) = values(&guessed(file), file);
    assert_eq!(rows, ["temp=1 v=2 temp_2=3 v_2=4 v_3=5"]);
    assert!(notes.contains("a later one is called \"v_3\""), "{notes}");
}

#[test]
fn columns_are_matched_by_name_when_the_header_changes() {
    for (second, expected) in [
        ("time,b,a\n2025-05-21,4,3\n", "a=3 b=4"),
        ("B,Time\n4,2025-05-21\n", "b=4"),
        ("time,c,b,a\n2025-05-21,5,4,3\n", "a=3 b=4 c=5"),
        ("\nLogger restarted\n# time,b,c\nUTC,V,V\n2025-05-21,4,5\n", "b=4 c=5"),
        ("time,a,b\ntime,b,a\n2025-05-21,4,3\n", "a=3 b=4"),
        ("time,a,b\nTS,V,V\n2025-05-21,3,4\nStatistic,a,b\nMinimum,1,2\n", "a=3 b=4"),
    ] {
        let file = format!("time,a,b\n2025-05-20,1,2\n{second}");
        for policy in [policy("t", ""), guessed(&file)] {
            let (rows, notes) = values(&policy, &file);
            assert_eq!(rows, ["a=1 b=2", expected], "{file}");
            assert!(notes.contains("further headers"), "{notes}");
        }
    }
}

#[test]
fn a_later_header_with_another_unit_or_time_column_is_never_mixed_in() {
    let file = "time,Flow (l/s)\n2025-05-20,1\ntime,Flow (l/min)\n2025-05-21,60\n";
    assert_eq!(values(&guessed(file), file).0, ["Flow (l/s)=1", "Flow (l/min)=60"]);
    for (first, second) in [("time", "Zeit"), ("Time (GMT-5)", "Time (GMT-4)")] {
        let file = format!("{first},v\n2025-05-20 06:00,1\n{second},v\n2025-05-21 06:00,2\n");
        let error = read_file(&policy("t", ""), &file).unwrap_err();
        assert!(error.line == Some(3) && error.cause.contains("split the file"), "{error}");
    }
}

#[test]
fn influx_tables_may_have_different_columns_and_types() {
    let file = "\
#group,false,false,false,false,true,true
#datatype,string,long,dateTime:RFC3339,double,string,string
#default,_result,,,,,
,result,table,_time,_value,_field,line
,,0,2025-05-20T06:00:00Z,1.5,flow,7

#group,false,false,true,false,false,true,true
#datatype,string,long,string,dateTime:RFC3339,string,string,string
#default,_result,,,,,,
,result,table,status,_time,_value,_field,line
,,1,new,2025-05-20T06:00:00Z,auto,mode,8

#group,false,false,false,false,true
#datatype,string,long,dateTime:RFC3339,boolean,string
#default,_result,,,,
,result,table,_time,_value,_field
,,2,2025-05-20T06:00:00Z,true,door
";
    let expected = [
        "[_field=flow line=7 status=] table=0 _value=1.5",
        "[_field=mode line=8 status=new] table=1 _value=\"auto\"",
        "[_field=door line= status=] table=2 _value=true",
    ];
    assert_eq!(values(&guessed(file), file).0, expected);
    let by_field = policy(
        "t",
        "dimensions = ['_field']\nmeasure_name = '{_field}'\nrename = { '*._value' = '*' }\ninclude = '*._value'",
    );
    assert_eq!(values(&by_field, file).0, ["flow=1.5", "mode=\"auto\"", "door=true"]);
}

#[test]
fn one_column_may_hold_numbers_for_some_devices_and_words_for_others() {
    for (numbers, words) in [(2, 6), (6, 2)] {
        let numbers = (0..numbers).map(|minute| format!("tank;2025-05-20 06:0{minute};{minute},5\n"));
        let words = (0..words).map(|minute| format!("pump;2025-05-20 06:0{minute};stage 2\n"));
        let file = format!("entity_id;time;reading\n{}", numbers.chain(words).collect::<String>());
        for policy in [guessed(&file), policy("t/{entity_id}", "")] {
            let rows = values(&policy, &file).0;
            assert_eq!(rows.len(), 8);
            assert_eq!(rows[1], "[entity_id=tank] reading=1.5");
            assert_eq!(rows[7], "[entity_id=pump] reading=\"stage 2\"");
        }
    }
    let rooms = "time,device,room,v\n2025-05-20,a,101,1\n2025-05-20,b,hall,1\n2025-05-20,c,hall,1\n2025-05-20,d,hall,1\n";
    assert_eq!(values(&guessed(rooms), rooms).0[0], "[device=a room=101] v=1");
}

#[test]
fn a_device_of_the_other_kind_may_begin_below_the_sample() {
    let entity = "sensor.with_a_name_so_long_that_a_few_thousand_rows_fill_the_first_megabyte".repeat(4);
    for (first, last, expected) in [("0", "auto", "\"auto\""), ("auto", "2.5", "2.5")] {
        let start = format!("{entity},{first},2025-05-20T06:00Z\n").repeat(3_500);
        let file = format!("entity_id,state,last_changed\n{start}b,{last},2025-05-20T06:00Z\n");
        assert_eq!(values(&guessed(&file), &file).0[3_500], format!("[entity_id=b] state={expected}"));
    }
}

#[test]
fn numbers_with_other_prefixes_are_converted_and_noted() {
    for (keys, header, cells, expected) in [
        ("", "v", ["1.25 kW", "900 W", "2MW"], ["v=1250", "v=900", "v=2000000"]),
        ("", "v", ["1,5 MWh", "950 kWh", "0"], ["v=1500", "v=950", "v=0"]),
        ("", "v", ["500 mV", "1.5 V", "-20 µV"], ["v=0.5", "v=1.5", "v=-0.00002"]),
        ("units.v = 'kW'", "v", ["1.25 kW", "900 W", "3"], ["v=1.25", "v=0.9", "v=3"]),
        ("tolerance.v = 1", "v (mm)", ["2 cm", "1 m", "7 mm"], ["v=20", "v=1000", "v=7"]),
    ] {
        let rows = cells.iter().enumerate().map(|(day, cell)| format!("2025-05-2{day};{cell}\n"));
        let (rows, notes) =
            values(&policy("t", keys), &format!("time;{header}\n{}", rows.collect::<String>()));
        assert_eq!(rows, expected);
        assert!(notes.contains("were converted to"), "{notes}");
    }
    let file = "time,power,bay\n2025-05-20,1.2 kW,2B\n2025-05-21,900 W,3B\n";
    assert_eq!(guessed(file).units.get("power").unwrap(), "W");
    assert_eq!(values(&guessed(file), file).0[0], "power=1200 bay=\"2B\"");
    let error = read_file(&policy("t", ""), "time,v\n2025-05-20,5 m\n2025-05-21,2 min\n").unwrap_err();
    assert!(error.line == Some(3) && error.cause.contains("not a number"), "{error}");
}

#[test]
fn a_decimal_mark_that_is_borrowed_from_other_columns_is_noted() {
    let (rows, notes) = values(&policy("t", ""), "time;a;b\n2025-05-20;1,5;1.234\n");
    assert!(rows == ["a=1.5 b=1234"] && notes.contains("decimal mark of the other columns"), "{notes}");
}

#[test]
fn each_devices_closing_total_and_the_grand_total_can_be_skipped() {
    let file = "time,meter,kwh,volts\n\
        2025-05-20,a,1.5,230\n2025-05-21,a,2,232\n2025-05-20,a,3.5,231\n\
        2025-05-20,b,10,228\n2025-05-21,b,30,230\n2025-05-21,b,40,229\n\
        2025-05-20,all,43.5,230\n";
    assert_eq!(read_file(&policy("t/{meter}", ""), file).unwrap_err().line, Some(4));
    let (rows, notes) = values(&policy("t/{meter}", "csv.totals = 'skip'\nexclude = 'volts'"), file);
    assert_eq!(rows, ["[meter=a] kwh=1.5", "[meter=a] kwh=2", "[meter=b] kwh=10", "[meter=b] kwh=30"]);
    assert!(notes.contains("totals skipped: 3, the first on line 4"), "{notes}");
}

#[test]
fn a_reading_that_happens_to_be_a_sum_is_kept() {
    for (numbers, is_noted) in [(&[1, 2, 3][..], false), (&[1, 2, 3, 6, 5], false), (&[1, 2, 3, 6], true)] {
        let rows = numbers.iter().enumerate().map(|(day, number)| format!("2025-05-2{day},{number}\n"));
        let (rows, notes) = values(&policy("t", ""), &format!("time,v\n{}", rows.collect::<String>()));
        assert_eq!((rows.len(), notes.contains("csv.totals")), (numbers.len(), is_noted), "{notes}");
    }
}

#[test]
fn totals_with_a_label_stop_the_file_and_can_all_be_skipped() {
    for label in ["Daily total", "Sub-total:", "Site total"] {
        let file = format!(
            "Time,kWh,Note\n2026-03-01 06:00,4,\n2026-03-01 12:00,5,\n2026-03-01 23:59,9,{label}\n\
             2026-03-02 06:00,1,\n2026-03-02 12:00,2,\n2026-03-02 23:59,3,{label}\n\
             2026-03-03 06:00,7,\n2026-03-03 23:59,7,{label}\n"
        );
        let error = read_file(&guessed(&file), &file).unwrap_err();
        assert_eq!(error.line, Some(4), "{error}");
        let [skipped, kept] =
            [0, 1].map(|choice| values(&policy("t", &error.remedies()[choice].toml), &file));
        assert_eq!(skipped.0, ["kWh=4", "kWh=5", "kWh=1", "kWh=2", "kWh=7"]);
        assert!(kept.0.len() == 8 && !kept.1.contains("totals"), "{kept:?}");
    }
}

#[test]
fn a_device_called_total_is_noted() {
    let file = "time,meter,kwh\n2026-03-01,m1,4\n2026-03-01,m2,5\n2026-03-01,Total,9\n\
        2026-03-02,m1,6\n2026-03-02,m2,7\n2026-03-02,Total,13\n";
    let (rows, notes) = values(&guessed(file), file);
    assert!(rows.len() == 6 && notes.contains("\"skip\": 2, the first on line 4"), "{notes}");
    assert_eq!(values(&policy("t/{meter}", "csv.totals = 'skip'"), file).0.len(), 4);
}

#[test]
fn readings_that_mention_a_total_never_stop_a_file_in_any_order() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..50 {
        let row = |step: usize| {
            let tag = ["pH", "Total nitrogen", "Total", "flow"][step % 4];
            format!("{},{tag},{}\n", 1_773_000_000 + step, random.u8(1..5))
        };
        let mut rows: Vec<_> = (0..200).map(row).collect();
        for _ in 0..2 {
            let file = format!("time,tag,v\n{}", rows.concat());
            assert_eq!(values(&policy("t/{tag}", ""), &file).0.len(), 200);
            random.shuffle(&mut rows);
        }
    }
    let all_sums = "time,statistic,v\n2026-03-01,sum,1\n2026-03-02,sum,2\n2026-03-03,sum,3\n";
    assert_eq!(values(&policy("t", "csv.totals = 'skip'"), all_sums).0.len(), 3);
}

#[test]
fn columns_of_units_and_qualities_draw_notes_whose_keys_work() {
    let file = "Time,Tag,Value,Unit,Quality\n2026-03-01 10:00,Power,850,W,Good\n2026-03-01 10:00,Head,3,m,Good\n\
        2026-03-01 10:01,Power,1.2,kW,Good\n2026-03-01 10:02,Power,0,W,Bad\n";
    let notes = values(&guessed(file), file).1;
    let keys = ["dimensions = [\"unit\"]", "quality_field = [\"quality\"]"];
    assert!(keys.iter().all(|line| notes.contains(line)), "{notes}");
    assert!(notes.contains("\"kW\" on line 4") && notes.contains("\"Bad\" on line 5"), "{notes}");
    let (rows, notes) = values(&policy("t/{tag}", &keys.join("\n")), file);
    let expected =
        ["[tag=Power unit=W] Value=850", "[tag=Head unit=m] Value=3", "[tag=Power unit=kW] Value=1.2"];
    assert_eq!(rows, expected);
    assert!(!notes.contains("the column"), "{notes}");
    for nesting in ["rows = 'list'", "root = 'data'"] {
        assert_eq!(values(&policy("t", &format!("{nesting}\n{}", keys[1])), file).0.len(), 3, "{nesting}");
    }
}

#[test]
fn one_cell_with_a_unit_is_converted_to_the_headers() {
    for bare_rows in [2, 20_000] {
        let start = "2026-03-01T00:00:00.000000000+00:00,1.50000000000000000000000\n".repeat(bare_rows);
        let file = format!("Time,Power (kW)\n{start}2026-03-02T00:00Z,900 W\n");
        let (rows, notes) = values(&guessed(&file), &file);
        assert_eq!([&rows[0], &rows[bare_rows]], ["power=1.5", "power=0.9"]);
        assert!(notes.contains("converted to kW"), "{notes}");
    }
    let other_unit = "Time,Power (kW)\n2026-03-01,1\n2026-03-02,2\n2026-03-03,9 V\n";
    assert_eq!(read_file(&guessed(other_unit), other_unit).unwrap_err().line, Some(4));
}

#[test]
fn a_later_header_in_another_zone_invents_no_column_and_no_remedy() {
    let file = "Time (UTC+01:00),Flow\n2026-03-28 10:00,10\nTime (UTC+02:00),Flow\n2026-03-30 10:00,11\n";
    assert!(!guess_policy(file.as_bytes(), "s").unwrap().contains("time_"));
    for policy in [guessed(file), policy("t", "csv.time_column = 'time'")] {
        let error = read_file(&policy, file).unwrap_err();
        assert!(error.line == Some(3) && error.cause.contains("split the file"), "{error}");
        assert!(error.remedies().is_empty(), "{error}");
    }
}

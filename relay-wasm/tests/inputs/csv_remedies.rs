//! Tests that each remedy of each error about a CSV file, typed in as the error says, gives the right values.

use weir_cdm::policy::Policy;
use weir_relay::files::{FileError, guess_policy};

use crate::read_file;

/// A file that cannot be read without a choice.
struct Case {
    /// The policy's lines after its name, or `None` for a user who has no policy file.
    keys: Option<&'static str>,
    file: String,
    line: Option<u64>,
    /// The file's last reading under each remedy.
    outcomes: &'static [&'static str],
}

fn case(keys: &'static str, file: &str, line: u64, outcomes: &'static [&'static str]) -> Case {
    Case { keys: Some(keys), file: file.into(), line: (line > 0).then_some(line), outcomes }
}

fn unguided(file: &str, line: u64, outcomes: &'static [&'static str]) -> Case {
    Case { keys: None, ..case("", file, line, outcomes) }
}

const PLAIN: &str = "topic = 't'";
const PERIODS: &str = "From date;From time;To date;To time;v\n20-05-2025;06:00;20-05-2025;06:30;1\n";

fn time_cases() -> Vec<Case> {
    let both_orders = &["2024-02-01T10:00:00Z [] v=1", "2024-01-02T10:00:00Z [] v=1"];
    let either_column = &[
        "2025-05-20T06:00:00Z [] end=\"2025-05-20 07:00\"",
        "2025-05-20T07:00:00Z [] start=\"2025-05-20 06:00\"",
    ];
    let time_or_copy = &["2025-05-20T06:00:00Z [] a=1 b=2", "2025-05-20T06:05:00Z [] a=1 b=2"];
    let named_time = &["2025-05-20T06:00:00Z [] v=1"];
    vec![
        case(PLAIN, "time,v\n01/02/2024 10:00,1\n", 2, both_orders),
        case("topic = 't'\n[csv]\ndelimiter = ','", "time,v\n01/02/2024 10:00,1\n", 2, both_orders),
        unguided("time,v\n01/02/2024 10:00,1\n", 2, both_orders),
        case(
            "topic = 't'\ncsv.date_order = 'mdy'",
            "time,v\n13/02/2024 10:00,1\n",
            2,
            &["2024-02-13T10:00:00Z [] v=1"],
        ),
        unguided(
            "time,v\n25.06.30 23:50,1\n25.07.01 00:00,2\n",
            2,
            &["2001-07-25T00:00:00Z [] v=2", "2025-07-01T00:00:00Z [] v=2"],
        ),
        unguided(
            "date;time;v\n04.05.2025;23:40;1\n04.05.2025;23:50;1\n04.06.2025;00:00;2\n",
            2,
            &["2025-06-04T00:00:00Z [] v=2", "2025-04-06T00:00:00Z [] v=2"],
        ),
        unguided(
            "time;v\n45322,5;1\n",
            2,
            &[
                "2024-01-31T12:00:00Z [] v=1",
                "1970-01-01T12:35:22.5Z [] v=1",
                "1970-01-01T00:00:45.3225Z [] v=1",
            ],
        ),
        unguided(
            "time,v\n2024013113,1\n",
            2,
            &["2024-01-31T13:00:00Z [] v=1", "2034-02-20T01:51:53Z [] v=1"],
        ),
        case(PLAIN, "start,end\n2025-05-20 06:00,2025-05-20 07:00\n", 1, either_column),
        unguided("start,end\n2025-05-20 06:00,2025-05-20 07:00\n", 1, either_column),
        unguided("Time,a,Time,b\n2025-05-20 06:00,1,2025-05-20 06:05,2\n", 1, time_or_copy),
        unguided(
            PERIODS,
            1,
            &[
                "2025-05-20T06:00:00Z [] to_date=\"20-05-2025\" to_time=\"06:30\" v=1",
                "2025-05-20T06:30:00Z [] from_date=\"20-05-2025\" from_time=\"06:00\" v=1",
            ],
        ),
        case(
            "topic = 't'\nexclude = ['To date']\n[csv]\ntime_column = 'From date'",
            PERIODS,
            1,
            &["2025-05-20T06:00:00Z [] To time=\"06:30\" v=1", "2025-05-20T00:00:00Z [] v=1"],
        ),
        case(
            "topic = 't'\ncsv.time_column = 'Day'",
            "Day,Time,v\n2025-05-20,06:00,1\n2025-05-20,07:00,2\n",
            1,
            &["2025-05-20T07:00:00Z [] v=2", "2025-05-20T00:00:00Z [] v=2"],
        ),
        case("topic = 't'\ncsv.time_column = 'when'", "time,v\n2025-05-20 06:00,1\n", 1, named_time),
        case("topic = 't'\ncsv.time_column = 'time'", "date,time,v\n2025-05-20,06:00,1\n", 2, named_time),
        case(
            "topic = 't'\ncsv.time_column = 'v'",
            "time,v\n2025-05-20 06:00,a\n",
            0,
            &["2025-05-20T06:00:00Z [] v=\"a\""],
        ),
        case(
            PLAIN,
            "date,time,v\n2025-05-20,2330,1\n2025-05-20,2400,2\n",
            1,
            &["2025-05-21T00:00:00Z [] v=2", "2025-05-20T00:00:00Z [] time_=2400 v=2"],
        ),
        unguided(
            "Time (EST),v\n2025-07-01 06:00,1\n",
            2,
            &["2025-07-01T10:00:00Z [] v=1", "2025-07-01T11:00:00Z [] v=1"],
        ),
        case(
            "topic = 't'\ntime_zone = 'Europe/Berlin'",
            "time,v\n2025-10-26 02:00,1\n2025-10-26 02:00,2\n",
            2,
            &[
                "2025-10-26T01:00:00Z [] v=2",
                "2025-10-26T00:00:00Z [] v=2",
                "2025-10-26T00:00:00Z [] v=2",
                "2025-10-26T01:00:00Z [] v=2",
            ],
        ),
    ]
}

fn value_cases() -> Vec<Case> {
    let either_mark = &["2025-05-20T00:00:00Z [] v=1234", "2025-05-20T00:00:00Z [] v=1.234"];
    let total_or_reading = &["2025-05-21T00:00:00Z [] v=2.5", "2025-05-20T00:00:00Z [] v=4"];
    vec![
        case(PLAIN, "time;v\n2025-05-20;1,234\n", 2, either_mark),
        unguided("time;v\n2025-05-20;1,234\n", 2, either_mark),
        case(
            "topic = 't'\nstates = ['a']\n[sentinels]\nv = [-99, 'ERR']",
            "time,v\n2025-05-20,1\n2025-05-21,-99\n2025-05-22,<5\n",
            4,
            &["2025-05-20T00:00:00Z [] v=1", "2025-05-22T00:00:00Z [] v=\"<5\""],
        ),
        unguided(
            "time;v\n2025-05-20;1.5\n2025-05-21;2,5\n",
            3,
            &["2025-05-20T00:00:00Z [] v=1.5", "2025-05-21T00:00:00Z [] v=\"2,5\""],
        ),
        unguided(
            "time,v\n2025-05-20,900 W\n2025-05-21,1.1 kW\n2025-05-22,2\n2025-05-23,500 W\n",
            4,
            &["2025-05-23T00:00:00Z [] v=500", "2025-05-23T00:00:00Z [] v=0.5"],
        ),
        case(PLAIN, "time,v\n2025-05-20,1.5\n2025-05-21,2.5\n2025-05-20,4\n", 4, total_or_reading),
        unguided(
            "time,meter,v\n2025-05-20,a,1\n2025-05-20,b,2\n2025-05-21,Total,3\n",
            4,
            &["2025-05-20T00:00:00Z [meter=b] v=2", "2025-05-21T00:00:00Z [meter=Total] v=3"],
        ),
    ]
}

fn layout_cases() -> Vec<Case> {
    let headerless = &["2025-05-20T06:00:00Z [] column_1=7 column_4=1.5"];
    let long_start = "2025-05-19T00:00:00.000000000+00:00,1.00000000000000000000000\n".repeat(18_000);
    vec![
        case(PLAIN, "7;2025-05-20;06:00;1,5\n", 0, headerless),
        unguided("7;2025-05-20;06:00;1,5\n", 0, headerless),
        unguided(
            "2025-05-20 06:00,2025-05-20 07:00,1\n",
            0,
            &["2025-05-20T06:00:00Z [] column_2=\"2025-05-20 07:00\" column_3=1"],
        ),
        unguided("time v\n2025-05-20T06:00Z 1\n", 0, &["2025-05-20T06:00:00Z [] v=1"]),
        case(PLAIN, "Log\ntime,v\n2025-05-20,1,2\n", 3, &["2025-05-20T00:00:00Z [] v=1 column_3=2"]),
        case(PLAIN, "time,,v\n2025-05-20,1,2\n", 2, &["2025-05-20T00:00:00Z [] column_2=1 v=2"]),
        case(
            "topic = 't'\ntolerance.flow = 1",
            "time,Flow (l/s),Flow (l/min)\n2025-05-20,1,60\n",
            1,
            &[
                "2025-05-20T00:00:00Z [] flow=1 Flow (l/min)=60",
                "2025-05-20T00:00:00Z [] Flow (l/s)=1 flow=60",
            ],
        ),
        case(
            "topic = 't/{site}/{room}'\ndimensions = { id = 'meta.id' }",
            "time,site,room,id,v\n2025-05-20,n,a/b,7,1\n",
            2,
            &["2025-05-20T00:00:00Z [site=n id=7 room=a/b] v=1"],
        ),
        case("topic = 't'\nformat = 'cbor'", "time,v\n2025-05-20,1\n", 0, &["2025-05-20T00:00:00Z [] v=1"]),
        case(
            PLAIN,
            &format!("time,v\n{long_start}time,w,v\n2025-05-20,7,2\n"),
            18_002,
            &["2025-05-20T00:00:00Z [] v=2 w=7", "2025-05-20T00:00:00Z [w=7] v=2"],
        ),
    ]
}

/// Puts lines into a policy as an error instructs: under their table's heading if it has one and otherwise at the
/// top, in place of any line that sets the same key.
fn typed_into(policy: &str, lines: &str) -> String {
    let mut policy: Vec<_> = policy.lines().map(String::from).collect();
    for line in lines.lines() {
        let heading = line.split_once('.').and_then(|(table, rest)| {
            Some((policy.iter().position(|known| *known == format!("[{table}]"))? + 1, rest))
        });
        let (start, line) = heading.unwrap_or((0, line));
        let key = &line[..line.find('=').unwrap() + 1];
        let mut table = policy[start..].iter().take_while(|known| !known.starts_with('['));
        match table.position(|known| known.starts_with(key)) {
            Some(index) => policy[start + index] = line.into(),
            None => policy.insert(start, line.into()),
        }
    }
    policy.join("\n")
}

/// Returns a case's error, and the policy that each of its remedies leads to.
fn settled_policies(case: &Case) -> (FileError, Vec<String>) {
    let policy = match case.keys {
        Some(keys) => format!("name = 's'\n{keys}"),
        None => match guess_policy(case.file.as_bytes(), "s") {
            Ok(policy) => policy,
            Err(error) => {
                assert!(error.cause.contains("save one of these policies"), "{error}");
                let policies = error.remedies().into_iter().map(|remedy| remedy.toml).collect();
                return (error, policies);
            }
        },
    };
    let error = read_file(&Policy::from_toml(&policy).unwrap(), &case.file).expect_err(&policy);
    let policies = error.remedies().iter().map(|remedy| typed_into(&policy, &remedy.toml)).collect();
    (error, policies)
}

#[test]
fn every_remedy_of_every_error_gives_the_right_values() {
    for case in [time_cases(), value_cases(), layout_cases()].into_iter().flatten() {
        let (error, policies) = settled_policies(&case);
        assert_eq!(error.line, case.line, "{error}");
        let last_reading = |policy: &String| {
            let outcome = read_file(&Policy::from_toml(policy).expect(policy), &case.file);
            outcome.expect(policy).0.pop().unwrap_or_default()
        };
        assert_eq!(policies.iter().map(last_reading).collect::<Vec<_>>(), case.outcomes, "{error}");
    }
}

#[test]
fn an_error_shows_its_problem_and_then_each_choice() {
    let error = read_file(&crate::policy("t", ""), "time,v\n01/02/2024 10:00,1\n").unwrap_err();
    assert_eq!(
        error.problem(),
        "\"01/02/2024 10:00\" could have its day, month and year in more than one order"
    );
    let choices = "\n\n  # It is 1 February 2024.\n  csv.date_order = \"dmy\"\n\n  # It is 2 January 2024.\n  csv.date_order = \"mdy\"";
    assert!(error.to_string().starts_with("line 2: ") && error.cause.ends_with(choices), "{error}");
}

#[test]
fn a_guess_that_needs_two_choices_offers_policies_that_make_both() {
    let file = "2024013113,2024013114,1\n";
    let policies = guess_policy(file.as_bytes(), "s").unwrap_err().remedies();
    let first_time =
        |toml: &str| read_file(&Policy::from_toml(toml).unwrap(), file).unwrap().0[0][..20].to_owned();
    let times: Vec<_> = policies.iter().map(|remedy| first_time(&remedy.toml)).collect();
    assert_eq!(times, ["2024-01-31T13:00:00Z", "2034-02-20T01:51:53Z"]);
}

#[test]
fn formats_that_rows_cannot_be_sent_in_say_what_to_use() {
    for keys in [
        "format = 'verbatim'",
        "format = 'delimited'\ncolumns = ['time', 'v']",
        "format = 'binary'\nfields = [{ name = 'v', at = 0, type = 'u8' }]",
    ] {
        let error = read_file(&crate::policy("t", keys), "time,v\n2025-05-20,1\n").unwrap_err();
        assert!(
            error.cause.contains(keys.split('\'').nth(1).unwrap()) && error.cause.contains("capture"),
            "{error}"
        );
    }
}

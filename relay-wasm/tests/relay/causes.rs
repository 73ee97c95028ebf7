//! Tests that values which are left out are counted by cause, and that a description says the same as the ledger.

use serde_json::json;
use weir_cdm::cause::{Cause, CauseCounts, Effect};
use weir_cdm::description::Outcome;
use weir_cdm::ledger::Ledger;
use weir_cdm::policy::Policy;
use weir_relay::payload::BuiltIn;
use weir_relay::{Decoded, Decoder, Event, Message, Rejection};

use crate::driver::{Driver, message, named};
use crate::harness::value;

/// Follows the words of a payload: `name=value` adds a field, `!cause` a note, `+sum` adds to a public sum, `#id`
/// sets the id, `|` begins a row, `reset` zeroes a sum, and `fail` rejects the message.
struct Scripted;

impl Decoder for Scripted {
    fn open(_: &Policy, _: &[u8]) -> Result<Self, String> {
        Ok(Self)
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        out.row(message.arrival);
        for word in str::from_utf8(message.payload).unwrap().split_whitespace() {
            match (word, word.split_at(1)) {
                ("|", _) => out.row(message.arrival),
                ("fail", _) => return Err(Rejection("it failed".into())),
                ("reset", _) => out.absent_values = 0,
                ("+absent", _) => out.absent_values += 1,
                ("+refused", _) => out.refused_values += 1,
                ("+retimed", _) => out.retimed_rows += 1,
                (_, ("#", id)) => out.set_id(id),
                (_, ("!", name)) => {
                    out.note(*Cause::ALL.iter().find(|cause| cause.name() == name).unwrap(), "x", "0x80");
                }
                _ => {
                    let (name, text) = word.split_once('=').unwrap();
                    out.field(name, value(text));
                }
            }
        }
        Ok(())
    }
}

fn random_payload(random: &mut fastrand::Rng) -> String {
    let word = |random: &mut fastrand::Rng| match random.u8(..20) {
        0..=6 => format!("{}={}", random.char('a'..='f'), random.u8(..2)),
        7..=12 => format!("!{}", random.choice(Cause::ALL).unwrap().name()),
        13..=14 => format!("#s:{}", random.u8(..30)),
        15 => format!("long={}", "x".repeat(2_000)),
        _ => random
            .choice(["|", "|", "fail", "reset", "+absent", "+refused", "+retimed", "=1"])
            .unwrap()
            .into(),
    };
    (0..random.usize(..6)).map(|_| word(random)).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_causes_add_up_to_the_ledger_and_descriptions_foretell_both() {
    let mut seen = CauseCounts::default();
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let keys = ["", "max_series = 3", "repeat_window = '5s'"][seed as usize % 3];
        let mut driver = Driver::<Scripted>::new("t", keys);
        let mut describer = Driver::<Scripted>::new("t", keys);
        for slice in 0..3 {
            let mut foretold = CauseCounts::default();
            let (mut rejected, mut duplicate) = (0, 0);
            let mut payload = String::new();
            for second in 0..40 {
                if random.u8(..4) > 0 {
                    payload = random_payload(&mut random);
                }
                let sent =
                    Message { retain: random.u8(..8) == 0, ..message("t", slice * 40 + second, &payload) };
                driver.push(sent);
                let outcome: Outcome = serde_json::from_value(describer.describe(sent)).unwrap();
                foretold += &outcome.causes;
                rejected += u64::from(outcome.rejected.is_some());
                duplicate += u64::from(outcome.duplicate.is_some());
            }
            let (frame, causes) = driver.cut();
            let ledger = frame.header.ledger;
            assert_eq!(
                [Effect::Absent, Effect::Refused, Effect::Retimed].map(|effect| causes.total(effect)),
                [ledger.absent_values, ledger.refused_values, ledger.retimed_rows],
                "seed {seed}"
            );
            assert_eq!(
                (ledger.messages(), ledger.rejected, ledger.duplicate),
                (40, rejected, duplicate),
                "seed {seed}"
            );
            assert_eq!(causes, foretold, "seed {seed}");
            seen += &causes;
            if random.bool() {
                driver.reopen();
            }
        }
    }
    assert_eq!(seen.iter().count(), Cause::ALL.len());
}

/// Pushes the payloads, and returns the ledger, the counts by cause and the reasons for rejections.
fn run(keys: &str, payloads: &[&str]) -> (Ledger, Vec<(&'static str, u64)>, Vec<String>) {
    let mut driver = Driver::<Scripted>::new("t", keys);
    payloads.iter().for_each(|payload| driver.push(message("t", 0, payload)));
    let (frame, causes) = driver.cut();
    let reasons = driver.events.into_iter().filter_map(|event| match event {
        Event::Rejected { cause, .. } => Some(cause),
        _ => None,
    });
    (frame.header.ledger, named(&causes), reasons.collect())
}

#[test]
fn each_value_is_counted_under_its_own_cause() {
    let (ledger, causes, _) =
        run("max_series = 1", &["a=1 a=2 b=1 !bad_quality !time_ahead", "a=1 +absent +refused +retimed"]);
    assert_eq!(
        ledger,
        Ledger { counted: 2, absent_values: 2, refused_values: 3, retimed_rows: 2, ..Ledger::default() }
    );
    let mut names: Vec<_> = causes.iter().map(|&(name, _)| name).collect();
    names.sort_unstable();
    let expected =
        "bad_quality other_absent other_refused other_retimed repeated_field time_ahead too_many_series";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn a_resend_and_an_unreadable_message_add_no_causes() {
    let (ledger, causes, _) = run("", &["#s:1 a=1 !no_value", "#s:1 a=1 !no_value", "!no_value fail"]);
    assert_eq!(
        ledger,
        Ledger { counted: 1, duplicate: 1, rejected: 1, absent_values: 1, ..Ledger::default() }
    );
    assert_eq!(causes, [("no_value", 1)]);
}

#[test]
fn a_sparkplug_message_with_only_unknown_aliases_is_rejected_and_its_values_are_counted() {
    // These are two metrics, with the aliases 1 and 2.
    let payload = [0x12, 4, 0x10, 1, 0x50, 5, 0x12, 4, 0x10, 2, 0x50, 6];
    let sent = Message { payload: &payload, ..message("spBv1.0/g/NDATA/n", 0, "") };
    let mut driver = Driver::<BuiltIn>::new("#", "");
    assert_eq!(driver.describe(sent)["causes"], json!({"unknown_alias": 2}));
    driver.push(sent);
    let (frame, causes) = driver.cut();
    assert_eq!(frame.header.ledger, Ledger { rejected: 1, refused_values: 2, ..Ledger::default() });
    assert_eq!(named(&causes), [("unknown_alias", 2)]);
}

#[test]
fn a_message_with_no_new_sample_is_a_duplicate_whose_losses_still_count() {
    let (ledger, causes, _) = run(
        "",
        &["!repeated_sample !repeated_sample", "!repeated_sample !unknown_alias", "!repeated_sample a=1"],
    );
    assert_eq!(ledger, Ledger { counted: 1, duplicate: 2, refused_values: 1, ..Ledger::default() });
    assert_eq!(causes, [("repeated_sample", 4), ("unknown_alias", 1)]);
}

#[test]
fn a_value_refused_beside_a_repeated_row_is_counted() {
    let (ledger, causes, _) = run("max_series = 1\nrepeat_window = '5s'", &["a=1", "a=1 | b=1"]);
    assert_eq!(ledger, Ledger { counted: 1, duplicate: 1, refused_values: 1, ..Ledger::default() });
    assert_eq!(causes, [("repeated_row", 1), ("too_many_series", 1)]);
}

#[test]
fn a_rejection_names_the_cause_even_after_very_many_other_notes() {
    let payload = format!("{}!unknown_alias", "!no_value ".repeat(2_000));
    let (ledger, _, reasons) = run("", &[&payload]);
    assert_eq!(ledger, Ledger { rejected: 1, absent_values: 2_000, refused_values: 1, ..Ledger::default() });
    let explanation = Cause::UnknownAlias.explanation();
    assert_eq!(reasons, [format!("\"x\" (0x80) is left out as unknown_alias: {explanation}")]);
}

#[test]
fn a_description_has_the_notes_of_the_decoder_and_of_the_relay() {
    let mut driver = Driver::<Scripted>::new("t", "");
    let bad_quality = json!({
        "field": "x",
        "effect": "absent",
        "cause": "bad_quality",
        "detail": "0x80",
        "reason": "The device marks the value as bad.",
    });
    let described = driver.describe(message("t", 0, "#s:1 a=1 a=2 !bad_quality"));
    assert_eq!(described["notes"][0], bad_quality);
    assert_eq!([&described["notes"][1]["field"], &described["notes"][1]["cause"]], ["a", "repeated_field"]);
    assert_eq!(described["causes"], json!({"bad_quality": 1, "repeated_field": 1}));
    assert!(driver.describe(message("t", 0, "#s:1 a=1"))["duplicate"].as_str().unwrap().contains("resend"));
    assert_eq!(
        driver.describe(message("t", 0, "!bad_quality fail")),
        json!({"rejected": "it failed", "notes": [bad_quality]})
    );

    // What was only described is no reason to drop a message.
    driver.push(message("t", 0, "#s:1 a=1"));
    assert_eq!(driver.cut().0.header.ledger, Ledger { counted: 1, ..Ledger::default() });
}

#[test]
fn a_thingsboard_topic_that_names_no_device_draws_one_warning() {
    const TOPIC: &str = "v1/devices/me/telemetry";
    for (keys, warnings) in [("", 1), ("dimensions = ['id']", 0)] {
        let keys = format!("preset = 'thingsboard'\n{keys}");
        let mut driver = Driver::<BuiltIn>::new(TOPIC, &keys);
        let sent = message(TOPIC, 0, r#"{"id":"a","flow":1}"#);
        driver.push(sent);
        driver.push(sent);
        assert_eq!(
            driver.warnings().iter().filter(|advice| advice.contains("names no device")).count(),
            warnings
        );
        let described = Driver::<BuiltIn>::new(TOPIC, &keys).describe(sent);
        assert_eq!(described["warnings"].as_array().map_or(0, Vec::len), warnings);
    }
}

#[test]
fn equal_and_empty_verbatim_payloads_each_count_once() {
    let mut driver = Driver::<BuiltIn>::new("t", "format = 'verbatim'");
    let long = "x".repeat(5_000);
    for payload in ["open", "open", "", "", &long] {
        driver.push(message("t", 0, payload));
    }
    let (frame, _) = driver.cut();
    assert_eq!(frame.header.ledger, Ledger { counted: 5, ..Ledger::default() });
    assert_eq!(frame.groups.iter().map(|group| group.rows).sum::<u32>(), 5);
}

#[test]
fn the_manual_lists_every_cause_with_its_effect() {
    let page = include_str!("../../../docs/operations.md");
    for cause in Cause::ALL {
        assert!(page.contains(&format!("| `{}` | {} |", cause.name(), cause.effect().name())), "{cause:?}");
    }
}

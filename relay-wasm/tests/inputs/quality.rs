//! Tests the policy keys `quality_field` and `good_quality`.

use weir_cdm::cause::Cause;
use weir_cdm::policy::Policy;
use weir_relay::Event;

use crate::{decode, rows};

/// Returns whether a value with this quality becomes a reading. If it does not, it has to be counted.
fn is_read(keys: &str, quality: &str) -> bool {
    let out =
        decode(&format!("quality_field = 'q'\n{keys}"), format!(r#"{{"temp":80,"rh":5,"q":{quality}}}"#));
    let is_read = out.count_of(Cause::BadQuality) == 0;
    if is_read {
        assert_eq!(rows(&out), ["temp=80 rh=5"], "{quality}");
    } else {
        assert_eq!(
            (rows(&out).len(), out.count_of(Cause::BadQuality), out.absent_values),
            (0, 2, 2),
            "{quality}"
        );
    }
    is_read
}

#[test]
fn only_the_usual_good_qualities_give_readings() {
    let statuses =
        [r#"{"Code":0}"#, r#"{"Symbol":"GoodClamped","Code":3145728}"#, r#"{"Symbol":"Good"}"#, "{}"];
    let scalars =
        ["true", "192", r#""192""#, r#""GOOD""#, r#""GoodLocalOverride""#, r#""Good_Clamped""#, "null"];
    for good in scalars.into_iter().chain(statuses) {
        assert!(is_read("", good), "{good}");
    }
    let statuses =
        [r#"{"Symbol":"BadNoData","Code":2157641728}"#, r#"{"Code":1073741824}"#, r#"{"other":1}"#, "[192]"];
    let scalars = ["false", "0", "1", "64", r#""Bad""#, r#""UncertainLastUsableValue""#, r#""goodbye""#];
    for bad in scalars.into_iter().chain(statuses) {
        assert!(!is_read("", bad), "{bad}");
    }
    assert_eq!(rows(&decode("quality_field = 'q'", r#"{"temp":80}"#)), ["temp=80"]);
}

#[test]
fn good_quality_replaces_the_usual_ones() {
    assert!(is_read("good_quality = 0", "0") && is_read("good_quality = 0", r#""0""#));
    assert!(!is_read("good_quality = 0", "192") && !is_read("good_quality = 0", "true"));
    let keys = "good_quality = ['ok', 'good', 1]";
    assert!(["\"OK\"", "\"GoodClamped\"", "1"].iter().all(|quality| is_read(keys, quality)));
    assert!(!is_read(keys, "\"error\""));
}

#[test]
fn a_bare_zero_draws_a_warning_unless_the_policy_settles_it() {
    let warns = |keys: &str| {
        let events = decode(keys, r#"{"temp":80,"q":0}"#).events;
        events.iter().any(
            |event| matches!(event, Event::Warning { advice, .. } if advice.contains("good_quality = 0")),
        )
    };
    assert!(warns("quality_field = 'q'"));
    assert!(!warns("quality_field = 'q'\ngood_quality = 192"));
}

#[test]
fn each_row_has_its_own_quality_or_else_the_messages() {
    let keys = "rows = 'values'\nroot = 'v'\ndimensions = { tag = 'id' }\nmeasure_name = '{tag}'\n\
        quality_field = ['q', 'link']";
    let list = r#""values":[{"id":"a","v":1,"q":true},{"id":"b","v":0,"q":false},{"id":"c","q":false},{"id":"d","v":4}]"#;
    let out = decode(keys, format!("{{{list}}}"));
    assert_eq!((rows(&out), out.count_of(Cause::BadQuality)), (vec!["a=1".to_owned(), "d=4".into()], 2));
    let out = decode(keys, format!(r#"{{"link":"bad",{list}}}"#));
    assert_eq!((rows(&out).len(), out.count_of(Cause::BadQuality)), (0, 4));
}

#[test]
fn a_bad_row_gets_no_defaults() {
    assert!(
        rows(&decode("quality_field = 'q'\ndefaults = { flow = 0 }", r#"{"temp":1,"q":false}"#)).is_empty()
    );
}

#[test]
fn keys_that_would_do_nothing_are_refused() {
    for (keys, expected) in [
        ("good_quality = 0", "needs quality_field"),
        ("quality_field = 'q'\ngood_quality = []", "is empty"),
        ("quality_field = ''", "empty path"),
        ("quality_field = 'q'\nformat = 'senml'", "json and cbor"),
    ] {
        let error = Policy::from_toml(&format!("name = 'a'\ntopic = 'a'\n{keys}")).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

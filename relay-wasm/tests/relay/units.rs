//! Tests that a unit which a decoder gives reaches the catalogue.

use serde_json::json;
use weir_cdm::policy::Policy;
use weir_relay::{Decoded, Decoder, Message, Rejection};

use crate::driver::{Driver, message};
use crate::harness::value;

/// Reads words of the form `name=value:unit`, in which the unit may be empty.
struct WithUnits;

impl Decoder for WithUnits {
    fn open(_: &Policy, _: &[u8]) -> Result<Self, String> {
        Ok(Self)
    }

    fn decode(&mut self, message: &Message<'_>, out: &mut Decoded) -> Result<(), Rejection> {
        out.row(message.arrival);
        for word in str::from_utf8(message.payload).unwrap().split(' ') {
            let (name, rest) = word.split_once('=').unwrap();
            let (text, unit) = rest.split_once(':').unwrap();
            out.field(name, value(text));
            out.unit(unit);
        }
        Ok(())
    }
}

/// Sends one message in a frame of its own, and returns the unit of each series in the catalogue.
fn units_after(driver: &mut Driver<WithUnits>, payload: &str) -> Vec<String> {
    driver.push(message("t", 0, payload));
    driver.cut();
    let catalogue = &driver.catalogue;
    (0..catalogue.series_count()).map(|id| catalogue.series(id).unit.unwrap_or("none").into()).collect()
}

#[test]
fn a_unit_yields_to_the_policy_and_outlives_restarts() {
    let mut driver = Driver::new("t", "units.b = 'bar'");
    assert_eq!(units_after(&mut driver, "a=1:Cel b=1:Pa c=1:"), ["Cel", "bar", "none"]);
    driver.reopen();
    assert_eq!(units_after(&mut driver, "c=1:V"), ["Cel", "bar", "none"]);
    driver.begin_generation();
    assert_eq!(units_after(&mut driver, "a=1: b=1: c=1:"), ["Cel", "bar", "V"]);
    assert!(driver.events.is_empty());
}

#[test]
fn a_second_unit_draws_a_warning_and_replaces_nothing() {
    let mut driver = Driver::new("t", "");
    units_after(&mut driver, "a=20:Cel");
    driver.begin_generation();
    units_after(&mut driver, "a=21:°C");
    assert!(driver.events.is_empty());
    assert_eq!(units_after(&mut driver, "a=293:K"), ["Cel"]);
    assert!(driver.warnings()[0].starts_with("\"a\" came in Cel and now comes in K"));
}

#[test]
fn a_long_unit_is_cut_to_what_a_catalogue_holds() {
    let mut driver = Driver::new("t", "");
    assert_eq!(units_after(&mut driver, &format!("a=1:{}", "°".repeat(2_000))), ["°".repeat(128)]);
    driver.reopen();
}

#[test]
fn a_description_has_units_only_if_the_payload_does() {
    let mut driver = Driver::<WithUnits>::new("t", "");
    assert_eq!(driver.describe(message("t", 0, "a=1: b=1:Pa"))["units"], json!({"b": "Pa"}));
    assert_eq!(driver.describe(message("t", 0, "a=1:")).get("units"), None);
}

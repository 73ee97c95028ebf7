//! A real data set through real brokers. `WEIR_DATA_SET` names its CSV file, beside which is its policy.

mod support;

use std::path::PathBuf;

use support::Site;
use support::readings::replay_and_check;

fn replay(mosquitto: bool) {
    let csv = PathBuf::from(std::env::var_os("WEIR_DATA_SET").expect("WEIR_DATA_SET names a CSV file"));
    let policy = std::fs::read_to_string(csv.with_extension("toml")).unwrap();
    let site = Site::new(&policy);
    site.write("data.csv", std::fs::read(csv).unwrap());
    let _brokers = mosquitto.then(|| site.use_mosquitto());
    let _services = [site.central(), site.gateway()];
    replay_and_check(&site, &weir_cdm::policy::Policy::from_toml(&policy).unwrap().name);
}

#[test]
fn totals_are_exact_through_the_embedded_brokers() {
    replay(false);
}

#[test]
fn totals_are_exact_through_mosquitto() {
    replay(true);
}

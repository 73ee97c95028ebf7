//! Python programs that use other people's libraries and none of our code.

use crate::support::Site;
use crate::support::readings::POLICY;

fn python(site: &Site, script: &str, arguments: &[&str]) -> String {
    let path = format!("{}/tests/system/{script}", env!("CARGO_MANIFEST_DIR"));
    site.attempt("python3", &[&[path.as_str()], arguments].concat()).unwrap()
}

#[test]
fn cbor2_reads_a_plain_frame() {
    let site = Site::new(&POLICY.replace("period = '1s'", "encoding = 'plain'\ndetail = 'exact'"));
    site.write("data.csv", "time,device,flow\n2024-05-01T00:00:20Z,a,10.5\n2024-05-01T00:00:21Z,a,11.25\n2024-05-01T00:00:22Z,a,-3\n");
    site.weir("simulate data.csv --policy policy.toml --frames frames.cbor");
    assert_eq!(
        python(&site, "read_plain.py", &["frames.cbor"]),
        "a flow: count 3, sum 18.75, min -3.00, max 11.25, items of [2, 1]\n"
    );
}

#[test]
fn paho_feeds_a_gateway_over_both_versions_at_every_qos() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    python(&site, "paho_device.py", &[&site.local.to_string()]);
    for device in ["v311", "v5"] {
        site.await_value(
            &format!("SELECT sum(flow) FROM pump WHERE device = '{device}'"),
            3.0 * (4_950.0 + 100.0 * 0.25),
        );
    }
}

#[test]
fn pysparkplug_feeds_a_gateway_over_both_versions() {
    let site = Site::new("name = 'plant'\ntopic = 'spBv1.0/#'\nperiod = '1s'\n");
    let _services = [site.central(), site.gateway()];
    python(&site, "sparkplug_node.py", &[&site.local.to_string()]);
    for node in ["v311", "v5"] {
        site.await_value(&format!("SELECT sum(\"Outside/Temp\") FROM plant WHERE node = '{node}'"), -55);
        site.await_value(
            &format!("SELECT sum(pressure) FROM plant WHERE node = '{node}' AND device = 'pump'"),
            13.75,
        );
        site.await_value(&format!("SELECT max(litres) FROM plant WHERE node = '{node}'"), 7_000_000_010.0);
    }
    assert_eq!(site.ledger("rejected"), 0);
}

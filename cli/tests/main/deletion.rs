//! `weir delete`, through central and on its store, beside a gateway that goes on sending.

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;

use crate::support::Site;

const POLICY: &str = "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1s'\n[tolerance]\nflow = 3\n";

#[test]
fn imported_and_live_readings_go_only_when_confirmed_and_new_ones_are_stored() {
    let site = Site::new(POLICY);
    let _services = [site.central(), site.gateway()];
    let rows = (0..10).map(|minute| format!("2024-05-01T00:0{minute}:00.5Z,old,{minute}\n"));
    site.write("data.csv", format!("time,device,flow\n{}", rows.collect::<String>()));
    let import = |options: &str| {
        let line = format!("simulate data.csv --policy policy.toml --db {} {options}", site.db);
        let output = site.command("weir", &line.split_whitespace().collect::<Vec<_>>()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let send = |flow: i32| {
        publish(site.local, &[Publication::new("sdm/pump/p1", json!({"flow": flow}).to_string())])
    };
    let sum = "SELECT sum(flow) FROM pump";
    import("");
    send(100);
    site.await_value(sum, 145);

    let range = "delete --stream pump --from 2024-05-01T00:02:00Z --to 2024-05-01T00:05:00.7Z";
    let preview = site.command("weir", &range.split(' ').collect::<Vec<_>>()).output().unwrap();
    assert_eq!(preview.status.code(), Some(3));
    let text = String::from_utf8(preview.stdout).unwrap();
    let wider = "give --from 2024-05-01T00:02:00Z --to 2024-05-01T00:05:01Z";
    for part in ["This would delete 3 readings", "stay, with 1 reading.", wider, "This applies to site-1"] {
        assert!(text.contains(part), "{text}");
    }
    assert!(String::from_utf8(preview.stderr).unwrap().contains("--yes"));
    assert!(site.refusal("delete --stream pumps --yes").contains("did you mean \"pump\"?"));
    site.await_value(sum, 145);

    let report: Value = serde_json::from_str(&site.weir(&format!("{range} --yes --format json"))).unwrap();
    assert_eq!((&report["deleted"], &report["readings"]), (&json!(true), &json!(3)));
    let notes = import("");
    assert!(notes.contains("`weir delete`") && notes.contains("--on-overlap skip"), "{notes}");
    site.await_value(sum, 145 - 2 - 3 - 4);
    let notes = import("--on-overlap skip");
    assert!(notes.contains("3 of 10 messages are skipped, as `weir delete`"), "{notes}");
    site.await_value(sum, 145 - 2 - 3 - 4);
    import("--on-overlap skip --restore-deleted");
    site.await_value(sum, 145);

    // This process tells central nothing, which has the ids of the live device in memory.
    assert!(
        site.weir(&format!("delete --stream pump --yes --db {}", site.db)).contains("Deleted 11 readings")
    );
    assert_eq!(site.try_query(sum), None);
    send(7);
    site.await_value(sum, 7);
    import("--on-overlap skip");
    site.await_value(sum, 7);
    import("--on-overlap skip --restore-deleted");
    site.await_value(sum, 52);
}

//! Several centrals on one PostgreSQL store: behind Mosquitto, which shares subscriptions, and
//! behind a NATS cluster, which does not.

use std::collections::HashSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use serde_json::Value;
use weir_cdm::control::{self, Control};
use weir_cdm::frame::{Slice, Tombstone};
use weir_cdm::ledger::Ledger;
use weir_central::hub::Hub;
use weir_central::repository;
use weir_mqtt::Publication;
use weir_mqtt::link::Received;
use weir_service::now;
use weir_testkit::http::metric;
use weir_testkit::mqtt::{dialer, publish, subscribe};
use weir_testkit::postgres::{Server, sql};
use weir_testkit::proxy::Proxy;
use weir_testkit::{PATIENCE, block_on, eventually, free_port, until};

use crate::support::readings::{POLICY, assert_exact, csv, row_count};
use crate::support::{Process, Site};

const COUNT: &str = "SELECT count(*) FROM pump";
/// Of three centrals or of two, these are in the care of more than one.
const GATEWAYS: [&str; 2] = ["site-1", "site-6"];

/// A site for each central, and one for each gateway.
struct Fleet {
    store: String,
    centrals: Vec<(Site, Process)>,
    gateways: Vec<(Site, Process)>,
}

impl Fleet {
    /// Centrals and gateways each begin with another of the broker's ports. The first central leads.
    fn start(ports: &[u16], centrals: usize) -> Self {
        let urls = |first: usize| {
            let ports = ports.iter().cycle().skip(first).take(ports.len());
            format!("{:?}", ports.map(|port| format!("mqtt://127.0.0.1:{port}")).collect::<Vec<_>>())
        };
        let (store, policy) = (Server::shared().database(), POLICY.replace("flow = 1", "flow = 20"));
        let centrals = (0..centrals).map(|index| {
            let site = Site::new(&policy);
            site.edit("central.toml", "data_dir", &format!("store = '{store}'\ndata_dir"));
            site.edit(
                "central.toml",
                &format!("listen = '127.0.0.1:{}'", site.broker),
                &format!("url = {}", urls(index + 2)),
            );
            let central = site.central();
            central.await_log("connected to");
            until("it watches each node", || {
                ports.len() == 1 || central.log().matches("watching").count() >= ports.len()
            });
            (site, central)
        });
        let centrals: Vec<_> = centrals.collect();
        let gateways = GATEWAYS.iter().enumerate().map(|(index, id)| {
            let site = Site::new(&policy);
            site.edit("gateway.toml", "site-1", id);
            site.edit("gateway.toml", &format!("'mqtt://127.0.0.1:{}'", site.broker), &urls(index));
            let gateway = site.gateway();
            (site, gateway)
        });
        let fleet = Self { centrals, gateways: gateways.collect(), store };
        fleet.await_online();
        fleet
    }

    /// The one that is last in line to lead.
    fn last(&self) -> &Site {
        &self.centrals.last().unwrap().0
    }

    fn await_online(&self) {
        until("the gateways are online", || {
            sql(&self.store, "SELECT state FROM weir.streams") == ["online"; 2]
        });
        self.last().await_complete("pump");
    }

    fn counted(&self) -> u64 {
        self.last().try_query(COUNT).unwrap()["rows"][0][0]["value"].as_u64().unwrap()
    }

    /// Has each gateway replay a file, and breaks something in the middle of it.
    fn replay_through(&mut self, mishap: impl FnOnce(&mut Self)) {
        let data = csv(1_500);
        let replays = self.gateways.iter().map(|(site, _)| {
            site.write("data.csv", &data);
            site.replay("data.csv", "1")
        });
        let mut replays: Vec<_> = replays.collect();
        until("frames are stored", || self.counted() > 600);
        let stored = self.centrals.iter().map(|(site, _)| metric(site.http, "weir_central_frames_total"));
        assert!(stored.filter(|frames| *frames > 0).count() > 1, "the centrals share the work");
        mishap(self);
        replays.iter_mut().for_each(Process::finish);
        // The first answer to call itself complete has to have it all.
        let answer = eventually("the answer is complete", || {
            let now = weir_cdm::time::rfc3339(now());
            self.last()
                .try_query(&format!("{COUNT} WHERE time < '{now}'"))
                .filter(|answer| answer["complete"] == true)
        });
        assert_eq!(answer["rows"][0][0]["value"], 2 * row_count(&data));
        for (site, _) in &self.centrals {
            assert_exact(site, &[], "pump", &format!("{data}{}", data.split_once('\n').unwrap().1));
        }
    }

    /// Orders, drill-down and followed results, through every central.
    fn do_what_users_do(&self) {
        for (index, (site, _)) in self.centrals.iter().enumerate() {
            let question = format!(
                "SELECT sum(flow) FROM pump WHERE time < '2024-05-01T00:00:{:02}.55Z'",
                1 + 5 * index
            );
            let is_exact = |answer: &Value| answer["rows"][0][0]["low"] == answer["rows"][0][0]["high"];
            assert!(!is_exact(&site.try_query(&question).unwrap()));
            let answer =
                site.attempt("weir", &["query", "--format", "json", "--within", "0", &question]).unwrap();
            let answer: Value = serde_json::from_str(&answer).unwrap();
            assert!(is_exact(&answer) && answer["drill_down"]["slices"].as_u64() >= Some(2), "{answer}");
        }
        for (index, (site, _)) in self.centrals.iter().enumerate() {
            let ordered = site.weir("policy set policy.toml --to all");
            assert_eq!(
                ordered.matches(&format!("runs version {} of pump", index + 1)).count(),
                2,
                "{ordered}"
            );

            let follower =
                site.spawn("weir", &["query", "--follow", "--window", "1s", "SELECT sum(flow) FROM pump"]);
            follower.await_log("Following");
            publish(
                self.gateways[0].0.local,
                &[Publication::new("sdm/pump/a", format!("{{\"flow\":{}}}", 987_650 + index))],
            );
            follower.await_log(&format!("{}", 987_650 + index));
        }
    }
}

#[test]
fn centrals_share_a_subscription_and_outlive_their_leader() {
    let host = Site::new(POLICY);
    let _broker = host.mosquitto(host.broker, "allow_anonymous true");
    let mut fleet = Fleet::start(&[host.broker], 3);
    assert!(fleet.centrals.iter().all(|(_, central)| central.log().contains("with a shared subscription")));
    assert!(
        fleet.centrals[0].1.log().contains("leads now") && !fleet.centrals[1].1.log().contains("leads now")
    );
    fleet.replay_through(|fleet| drop(fleet.centrals.remove(0)));
    fleet.centrals[0].1.await_log("leads now");
    fleet.do_what_users_do();

    // Its gateways could now say anything unheard, and that shows before anybody has stepped in.
    fleet.await_online();
    fleet.centrals[0].1.signal("STOP");
    let (site, last) = fleet.centrals.pop().unwrap();
    drop(last);
    until("its connection ends", || {
        sql(&fleet.store, "SELECT count(*) FROM weir.centrals WHERE alive") == ["1"]
    });
    assert_eq!(sql(&fleet.store, "SELECT state FROM weir.streams"), ["online"; 2]);
    let answer = site.attempt("weir", &["query", "--format", "json", "--db", &fleet.store, COUNT]).unwrap();
    assert!(answer.contains("\"complete\":false"), "{answer}");
}

#[test]
fn a_central_that_loses_only_the_store_leaves_its_share_to_the_others() {
    let host = Site::new(POLICY);
    let _broker = host.mosquitto(host.broker, "allow_anonymous true");
    let mut fleet = Fleet::start(&[host.broker], 2);
    let (site, central) = fleet.centrals.remove(0);
    central.stop();
    let port = fleet.store.rsplit([':', '/']).nth(1).unwrap();
    let proxy = Proxy::start(port.parse().unwrap());
    site.edit("central.toml", &format!(":{port}/"), &format!(":{}/", proxy.port));
    let central = site.central();
    central.await_log("with a shared subscription");
    proxy.block(true);
    central.await_log("cannot store its share");
    fleet.await_online();

    publish(fleet.gateways[0].0.local, &[Publication::new("sdm/pump/a", "{\"flow\":1}")]);
    fleet.last().await_value(COUNT, 1);
    assert_eq!(central.log().matches("with a shared subscription").count(), 1);
    proxy.block(false);
    until("it joins again", || sql(&fleet.store, "SELECT count(*) FROM weir.centrals WHERE alive") == ["2"]);
}

/// A continuous query on a site with Mosquitto, whose results outgrow the broker's limit of 50,000 bytes.
fn publish_large_results(site: &Site) -> ([Process; 2], Receiver<(Instant, Value)>) {
    site.edit("central.toml", "listen = '", "url = 'mqtt://");
    let broker = site.mosquitto(site.broker, "allow_anonymous true\nmax_packet_size 50000");
    let rows = (0..2_000).map(|row| format!("{},device-{row},1\n", weir_cdm::time::rfc3339(now())));
    site.write("data.csv", format!("time,device,flow\n{}", rows.collect::<String>()));
    std::fs::create_dir(site.path("central")).unwrap();
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
    let (central, results) = (site.central(), subscribe(site.broker, "results/large"));
    let query = "SELECT device, max(flow) FROM pump GROUP BY 1";
    site.attempt("weir", &["continuous", "add", "large", query, "--window", "10m", "--slide", "1s"]).unwrap();
    ([central, broker], results)
}

#[test]
fn a_result_over_the_brokers_limit_gives_way_to_a_message_that_says_so() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "[broker]", "[broker]\nmax_packet = '50kB'");
    let ([central, _broker], results) = publish_large_results(&site);
    for _ in 0..2 {
        let (_, result) = results.recv_timeout(PATIENCE).unwrap();
        assert!(result["error"].as_str().unwrap().contains("broker.max_packet is 50000"), "{result}");
        assert!(result["query"] == "large" && result["to"].is_string() && result["rows"].is_null());
    }
    assert!(!central.log().contains("lost the broker"));
    assert!(metric(site.http, "weir_central_unsent_messages_total") >= 2);
}

#[test]
fn a_limit_that_nobody_set_costs_two_links_and_no_more() {
    let site = Site::new(POLICY);
    let ([central, _broker], results) = publish_large_results(&site);
    for _ in 0..3 {
        let (_, result) = results.recv_timeout(PATIENCE).unwrap();
        assert!(result["error"].as_str().unwrap().contains("set broker.max_packet"), "{result}");
    }
    assert_eq!(central.log().matches("lost the broker").count(), 2);
}

#[test]
fn central_keeps_to_the_brokers_rate_and_acknowledges_everything() {
    const RATE: u32 = 20;
    const GATEWAYS: u64 = 10;
    const SLICES: u64 = 40;
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", &format!("max_publish_rate = {RATE}\nurl = 'mqtt://"));
    let _broker = site.mosquitto(site.broker, "allow_anonymous true");
    let central = site.central();
    central.await_log("connected to");
    let mut dialer = dialer(site.broker);
    dialer.filters = vec!["control/#".into()];
    block_on(async {
        let mut link = dialer.connect().await.unwrap();
        let (began, mut heard, mut acknowledged) = (Instant::now(), 0, HashSet::new());
        for start in 0..SLICES {
            let slice = Slice { run: 1, start, length: 1, last: false };
            let tombstone = Tombstone { slice, from: 0, to: 0, ledger: Ledger::default() }.encode();
            for gateway in 0..GATEWAYS {
                link.publish(&Publication::new(format!("cdm/g{gateway}/s"), tombstone.clone()));
            }
        }
        while acknowledged.len() < (GATEWAYS * SLICES) as usize {
            for (message, _) in link.receive().await.unwrap().into_iter().filter_map(Received::into_message) {
                // A slow machine can only make this time longer.
                assert!(
                    began.elapsed() >= Duration::from_secs(heard) / RATE,
                    "message {heard} came too soon"
                );
                heard += 1;
                if let Ok(Control::Ack(ranges)) = control::decode(&message.payload) {
                    let positions = ranges.into_iter().flat_map(|(_, _, start, end)| start..end);
                    acknowledged.extend(positions.map(|position| (message.topic.clone(), position)));
                }
            }
        }
    });
    assert_eq!(metric(site.http, "weir_central_unsent_messages_total"), 0);
}

#[test]
fn central_may_give_a_user_name_without_a_password() {
    let site = Site::new(POLICY);
    site.edit("central.toml", "listen = '", "username = 'hub'\nurl = 'mqtt://");
    let broker = site.mosquitto(site.broker, "allow_anonymous true");
    let _central = site.central();
    broker.await_log("u'hub'");
}

fn nats_cluster(host: &Site) -> (Vec<u16>, Vec<Process>) {
    let ports = [(); 3].map(|()| [(); 3].map(|()| free_port()));
    let routes = ports.map(|[_, _, cluster]| format!("nats://127.0.0.1:{cluster}"));
    let program = ["/usr/sbin/nats-server"].into_iter().find(|path| std::path::Path::new(path).exists());
    let nodes = ports.map(|[mqtt, client, cluster]| {
        let config = format!(
            "server_name: node{mqtt}\nlisten: 127.0.0.1:{client}\njetstream {{ store_dir: node{mqtt} }}\n\
             cluster {{ name: weir, listen: 127.0.0.1:{cluster}, routes: {routes:?} }}\nmqtt {{ listen: 127.0.0.1:{mqtt} }}\n"
        );
        host.write(&format!("{mqtt}.conf"), config);
        host.spawn(program.unwrap_or("nats-server"), &["-c", &format!("{mqtt}.conf")])
    });
    until("the nodes choose a leader", || {
        nodes.iter().any(|node| node.log().contains("new metadata leader"))
    });
    (ports.map(|[mqtt, ..]| mqtt).into(), nodes.into())
}

#[test]
fn a_central_and_a_brokers_node_die_during_a_replay() {
    let host = Site::new(POLICY);
    let (ports, mut nodes) = nats_cluster(&host);
    let mut fleet = Fleet::start(&ports, 3);
    fleet.replay_through(|fleet| {
        // The first gateway and the second central are on this node.
        drop(nodes.remove(0));
        drop(fleet.centrals.remove(0));
    });
    assert!(fleet.gateways[0].1.log().matches("is up").count() > 1);
    fleet.do_what_users_do();
}

#[test]
fn a_gateway_that_vanishes_with_its_node_is_missed() {
    let host = Site::new(POLICY);
    let (ports, mut nodes) = nats_cluster(&host);
    let fleet = Fleet::start(&ports, 1);
    let node = |log: String, said: &str| {
        ports.iter().position(|port| log.contains(&said.replace("PORT", &port.to_string())))
    };
    let own = node(fleet.centrals[0].1.log(), "connected to mqtt://127.0.0.1:PORT");
    let (gateway, lost) = (fleet.gateways.iter().map(|(_, gateway)| gateway))
        .map(|gateway| (gateway, node(gateway.log(), "PORT is up")))
        .find(|(_, lost)| *lost != own)
        .unwrap();
    gateway.signal("STOP");
    drop(nodes.remove(lost.unwrap()));
    until("one gateway is offline, and the other back", || {
        sql(&fleet.store, "SELECT state FROM weir.streams ORDER BY 1") == ["offline", "online"]
    });
    assert_eq!(fleet.last().try_query(COUNT).unwrap()["complete"], false);
}

#[test]
fn a_leader_that_has_lost_its_lease_cannot_write() {
    let url = Server::shared().database();
    let [mut old, mut new] = [1, 2].map(|name| {
        let mut hub =
            Hub::with_external_broker(weir_testkit::central::open_store(&url), name, now()).unwrap();
        hub.handle_connected(true, now()).unwrap();
        hub
    });
    let write =
        |hub: &mut Hub, term| hub.lead(term, |tx| repository::webhooks::add(tx, "hook", "http://localhost"));
    let first = old.fencing_token().unwrap();
    assert_eq!(new.fencing_token(), None);
    write(&mut old, first).unwrap();
    let refusal = Hub::new(weir_testkit::central::open_store(&url), 3, now()).err().unwrap();
    assert!(refusal.to_string().contains("need an existing broker"));

    sql(&url, "UPDATE weir.central SET renewed = now() - interval '16 seconds' WHERE name = 1");
    new.handle_timeout(now()).unwrap();
    let current = new.fencing_token().unwrap();
    write(&mut new, current).unwrap();
    assert_eq!(old.fencing_token(), Some(first));
    write(&mut old, first).unwrap_err();

    // Nor does its old term count when it leads again.
    old.handle_timeout(now()).unwrap();
    assert_eq!(old.fencing_token(), None);
    new.handle_disconnected(now()).unwrap();
    old.handle_timeout(now()).unwrap();
    let current = old.fencing_token().unwrap();
    write(&mut old, current).unwrap();
    write(&mut old, first).unwrap_err();
}

//! Targets that refuse messages, ask for credentials, hang, lose what they had retained, or lead back to a gateway.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};
use weir_mqtt::Publication;
use weir_testkit::http::metric;
use weir_testkit::mqtt::{publish, subscribe};
use weir_testkit::{PATIENCE, eventually, free_port, until};

use super::targets::{influx_query, influxdb};
use super::{OPEN_BROKER, add_sink, await_sent, statuses};
use crate::support::Site;

const POLICY: &str = "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1s'\n";

/// Imports a CSV file straight into central's store.
fn import(site: &Site, csv: &str) {
    site.write("data.csv", csv);
    std::fs::create_dir_all(site.path("central")).unwrap();
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
}

/// Returns a row of `flow` for each of the devices, a second apart.
fn rows(devices: &[&str]) -> String {
    let rows = devices
        .iter()
        .enumerate()
        .map(|(index, device)| format!("2024-05-01T00:00:{index:02}Z,{device},{index}\n"));
    format!("time,device,flow\n{}", rows.collect::<String>())
}

#[track_caller]
fn await_error(site: &Site, text: &str) {
    until(text, || statuses(site)[0]["error"].as_str().is_some_and(|error| error.contains(text)));
}

#[track_caller]
fn await_counts(site: &Site, sent: u64, refused: u64) -> Value {
    eventually("the sink has sent or refused everything", || {
        Some(statuses(site).remove(0))
            .filter(|sink| sink["sent_readings"] == sent && sink["refused_readings"] == refused)
    })
}

#[test]
fn influxdb_is_waited_for_until_it_has_the_database_and_a_conflict_costs_only_its_own_line() {
    let (site, port) = (Site::new(POLICY), free_port());
    let _influxdb = influxdb(&site, port, "");
    let csv = "time,device,flow,mode\n2024-05-01T00:00:00Z,\"a b,c=d\\\",1,\n2024-05-01T00:00:01Z,p,2,\n\
               2024-05-01T00:00:01Z,p,3,\n2024-05-01T00:00:02Z,p,,auto\n2024-05-01T00:00:03Z,p,4,\n";
    import(&site, csv);
    add_sink(&site, "influx", &format!("url = 'http://127.0.0.1:{port}/write'\nformat = 'influx'"));
    let central = site.central();
    await_error(&site, "database is required");
    central.stop();
    site.edit("central.toml", "/write", "/write?db=weir");
    let central = site.central();
    await_error(&site, "404");
    assert_eq!(statuses(&site)[0]["refused_readings"], 0);

    central.signal("STOP");
    influx_query(port, "CREATE DATABASE weir");
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    agent
        .post(format!("http://127.0.0.1:{port}/write?db=weir"))
        .send("pump,device=x mode=1 1714521600000000000")
        .unwrap();
    central.signal("CONT");
    let sink = await_counts(&site, 4, 1);
    assert!(sink["last_refusal"].as_str().unwrap().contains("field type conflict"), "{sink}");
    let table = influx_query(port, "SELECT device, flow FROM pump");
    let stored: Vec<_> =
        table["values"].as_array().unwrap().iter().map(|row| json!([row[1], row[2]])).collect();
    assert_eq!(json!(stored), json!([["a b,c=d%5C", 1], ["p", 2], ["p", 3], ["p", 4]]));

    central.stop();
    site.write("central.toml", site.read("central.toml").split("[[sink]]").next().unwrap());
    let _central = site.central();
    until("the sink's status is gone", || statuses(&site).is_empty());
}

#[test]
fn a_target_that_takes_no_message_costs_no_reading() {
    let (site, port) = (Site::new(POLICY), free_port());
    let _influxdb = influxdb(&site, port, "");
    influx_query(port, "CREATE DATABASE weir");
    import(&site, &rows(&["a", "b", "c"]));
    // The format is left at its default, which InfluxDB cannot read.
    add_sink(&site, "influx", &format!("url = 'http://127.0.0.1:{port}/write?db=weir'"));
    let central = site.central();
    await_error(&site, "check url and format");
    central.stop();
    site.edit("central.toml", "db=weir'", "db=weir'\nformat = 'influx'");
    let _central = site.central();
    await_counts(&site, 3, 0);
    assert_eq!(influx_query(port, "SELECT count(flow) FROM pump")["values"][0][1], 3);
}

#[test]
fn a_gateway_on_the_targets_broker_does_not_take_the_sinks_messages_for_readings() {
    for broker in ["the gateway's", "Mosquitto", "central's"] {
        let site = Site::new(POLICY);
        let port = if broker == "central's" { site.broker } else { site.local };
        let _mosquitto = (broker == "Mosquitto").then(|| site.mosquitto(port, OPEN_BROKER));
        if broker != "the gateway's" {
            let listen = format!("listen = '127.0.0.1:{}'", site.local);
            site.edit("gateway.toml", &listen, &format!("url = 'mqtt://127.0.0.1:{port}'"));
        }
        let url =
            if broker == "central's" { String::new() } else { format!("url = 'mqtt://127.0.0.1:{port}'") };
        add_sink(&site, "scada", &url);
        let (_central, gateway) = (site.central(), site.gateway());
        let messages = subscribe(port, "sdm/#");
        import(&site, &rows(&["a", "b"]));
        assert_eq!([(); 2].map(|()| messages.recv_timeout(PATIENCE).unwrap().1["flow"].clone()), [0, 1]);
        until(broker, || metric(site.gateway_http, "weir_gateway_sink_messages_total") == 2);
        assert_eq!(metric(site.gateway_http, "weir_gateway_messages_total"), 0);
        gateway.await_log("not taken for readings");
    }
}

/// Makes `ca.crt`, and `server.crt` and `server.key` for 127.0.0.1.
fn make_certificates(site: &Site) {
    let script = "openssl req -new -x509 -nodes -out ca.crt -keyout ca.key -subj /CN=authority
        openssl req -new -nodes -out server.csr -keyout server.key -subj /CN=server
        echo 'subjectAltName = IP:127.0.0.1' > leaf.ext
        openssl x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -extfile leaf.ext";
    site.attempt("sh", &["-ec", script]).unwrap();
}

#[test]
fn https_takes_a_ca_file_and_a_password_from_the_url() {
    let (site, port) = (Site::new(POLICY), free_port());
    make_certificates(&site);
    let open = influxdb(&site, port, "");
    influx_query(port, "CREATE DATABASE weir; CREATE USER me WITH PASSWORD 'hunter/2' WITH ALL PRIVILEGES");
    drop(open);
    let tls = "auth-enabled = true\nhttps-enabled = true\nhttps-certificate = 'server.crt'\nhttps-private-key = 'server.key'";
    let _influxdb = influxdb(&site, port, tls);
    import(&site, &rows(&["a", "b"]));
    add_sink(
        &site,
        "influx",
        &format!("url = 'https://me:hunter3@127.0.0.1:{port}/write?db=weir'\nformat = 'influx'"),
    );
    for (error, from, to) in
        [("certificate", "format", "tls.ca = 'ca.crt'\nformat"), ("401", "hunter3", "hunter%2F2")]
    {
        let central = site.central();
        await_error(&site, error);
        assert!(
            !(central.log() + &site.weir("status") + &site.weir("status --format json")).contains("hunter")
        );
        central.stop();
        site.edit("central.toml", from, to);
    }
    let _central = site.central();
    await_sent(&site, 2);
}

#[test]
fn mqtts_takes_a_password_file_and_a_topic_that_is_denied_is_tried_again() {
    let (site, port) = (Site::new(POLICY), free_port());
    make_certificates(&site);
    site.attempt("mosquitto_passwd", &["-c", "-b", "passwords", "me", "hunter2"]).unwrap();
    site.write("password.txt", "hunter2\n");
    site.write("rules", "user me\ntopic write other/#\n");
    let broker = site
        .mosquitto(port, "certfile server.crt\nkeyfile server.key\npassword_file passwords\nacl_file rules");
    import(&site, &rows(&["a", "b"]));
    let settings = "username = 'me'\npassword.file = 'password.txt'\ntls.ca = 'ca.crt'";
    add_sink(&site, "scada", &format!("url = 'mqtts://127.0.0.1:{port}'\n{settings}"));
    let _central = site.central();
    await_error(&site, "access rules");
    site.write("rules", "user me\ntopic write sdm/#\n");
    broker.signal("HUP");
    await_counts(&site, 2, 0);
}

#[test]
fn a_message_over_the_brokers_limit_is_counted_and_holds_up_no_other() {
    // Mosquitto states the first limit when a client connects, and applies the second only to messages that come.
    for limit in ["max_packet_size 500", "message_size_limit 500"] {
        let (site, port) = (Site::new(&format!("{POLICY}format = 'verbatim'")), free_port());
        let _broker = site.mosquitto(port, &format!("{OPEN_BROKER}\n{limit}"));
        let messages = subscribe(port, "sdm/#");
        add_sink(&site, "scada", &format!("url = 'mqtt://127.0.0.1:{port}'"));
        let _services = [site.central(), site.gateway()];
        let payloads = ["1".into(), format!("\"{}\"", "x".repeat(2_000)), "3".to_owned()];
        publish(site.local, &payloads.map(|payload| Publication::new("sdm/pump/a", payload)));
        assert!(await_counts(&site, 2, 1)["last_refusal"].as_str().unwrap().contains("size limit"));
        assert_eq!([(); 2].map(|()| messages.recv_timeout(PATIENCE).unwrap().1), [1, 3]);
    }
}

/// Acts as a broker of MQTT 3.1.1 that hangs up on a packet of over 1,500 bytes, and passes on the last byte of each
/// message that it takes. Returns when the connection ends.
fn serve_old_broker(mut socket: TcpStream, taken: &Sender<u8>) -> std::io::Result<()> {
    loop {
        let mut next_byte = || {
            let mut byte = [0];
            socket.read_exact(&mut byte).map(|()| byte[0])
        };
        let kind = next_byte()? >> 4;
        let low = usize::from(next_byte()?);
        let length = if low < 128 { low } else { low - 128 + 128 * usize::from(next_byte()?) };
        let mut body = vec![0; length];
        socket.read_exact(&mut body)?;
        match kind {
            1 if body[6] == 4 => socket.write_all(&[0x20, 2, 0, 0])?,
            1 => return socket.write_all(&[0x20, 2, 0, 1]),
            3 if length <= 1_500 => {
                let id = &body[2 + usize::from(body[1])..];
                socket.write_all(&[0x40, 2, id[0], id[1]])?;
                let _ = taken.send(body[length - 1]);
            }
            _ => return Ok(()),
        }
    }
}

#[test]
fn a_message_that_a_broker_keeps_hanging_up_on_is_counted_and_holds_up_no_other() {
    let site = Site::new(&format!("{POLICY}format = 'verbatim'"));
    let (listener, (taken, messages)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    add_sink(&site, "scada", &format!("url = 'mqtt://{}'", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        listener.incoming().for_each(|socket| drop(serve_old_broker(socket.unwrap(), &taken)));
    });
    let _services = [site.central(), site.gateway()];
    let payloads =
        [("a", 1), ("b", 2_000), ("c", 1_200), ("d", 1)].map(|(letter, length)| letter.repeat(length));
    publish(site.local, &payloads.map(|payload| Publication::new("sdm/pump/a", payload)));
    await_counts(&site, 3, 1);
    let mut received: Vec<u8> = messages.try_iter().collect();
    received.dedup();
    assert_eq!(received, b"acd");
}

#[test]
fn the_latest_values_are_retained_again_by_a_broker_that_has_restarted() {
    let (site, port) = (Site::new(POLICY), free_port());
    import(&site, &rows(&["a", "a", "a"]));
    add_sink(&site, "own", "send = 'latest'");
    add_sink(&site, "scada", &format!("send = 'latest'\nurl = 'mqtt://127.0.0.1:{port}'"));
    let assert_retained = |port| {
        // The second subscriber comes after the message, so only a retained one can reach it.
        for _ in 0..2 {
            let (_, message) = subscribe(port, "sdm/pump/a").recv_timeout(PATIENCE).unwrap();
            assert_eq!(message, json!({"time": "2024-05-01T00:00:02Z", "flow": 2}));
        }
    };
    let (broker, central) = (site.mosquitto(port, OPEN_BROKER), site.central());
    await_sent(&site, 1);
    drop(broker);
    let _broker = site.mosquitto(port, OPEN_BROKER);
    assert_retained(port);
    drop(central);
    let _central = site.central();
    assert_retained(site.broker);
}

/// Serves HTTP with the statuses that `answer` chooses by the body. Returns the port, and the head and the body of each
/// request that was answered with 204.
fn serve(mut answer: impl FnMut(&str) -> u16 + Send + 'static) -> (u16, Receiver<(String, String)>) {
    let (port, (taken, requests)) = (free_port(), channel());
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let head: Vec<_> =
                (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = String::new();
            (&mut socket).take(length.unwrap()).read_to_string(&mut body).unwrap();
            let status = answer(&body);
            if status == 204 {
                let _ = taken.send((head.join("\n"), body));
            }
            write!(
                socket.get_mut(),
                "HTTP/1.1 {status} Status\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            )
            .unwrap();
        }
    });
    (port, requests)
}

#[test]
fn passing_failures_are_retried_and_large_requests_are_split_while_another_target_hangs() {
    let site = Site::new(POLICY);
    import(&site, &rows(&["a", "a", "a", "bad", "a", "a", "a", "a"]));
    let mut failures = vec![401, 403, 404, 429, 500, 503];
    let (json_port, json_requests) = serve(move |body| match failures.pop() {
        Some(status) => status,
        None if body.len() > 300 => 413,
        None if body.contains("bad") => 400,
        None => 204,
    });
    let (influx_port, influx_requests) = serve(|_| 204);
    let hanging = TcpListener::bind("127.0.0.1:0").unwrap();
    site.write("token.txt", "hunter2");
    add_sink(&site, "a", &format!("url = 'http://127.0.0.1:{json_port}/in'\ntoken.file = 'token.txt'"));
    let url = format!("http://127.0.0.1:{influx_port}/api/v2/write?org=o&bucket=b");
    add_sink(&site, "b", &format!("url = '{url}'\nformat = 'influx'\ntoken.file = 'token.txt'"));
    add_sink(&site, "c", &format!("url = 'http://{}'", hanging.local_addr().unwrap()));
    let central = site.central();

    let (head, body) = influx_requests.recv_timeout(PATIENCE).unwrap();
    assert!(
        head.starts_with("POST /api/v2/write?org=o&bucket=b ")
            && head.contains("authorization: Token hunter2"),
        "{head}"
    );
    assert_eq!(body.lines().count(), 8);
    await_counts(&site, 7, 1);
    let mut flows = Vec::new();
    for (head, body) in json_requests.try_iter() {
        assert!(
            head.contains("authorization: Bearer hunter2") && head.contains("application/json"),
            "{head}"
        );
        flows.extend(
            serde_json::from_str::<Vec<Value>>(&body).unwrap().iter().map(|object| object["flow"].clone()),
        );
    }
    assert_eq!(flows, [0, 1, 2, 4, 5, 6, 7]);
    assert_eq!(statuses(&site)[2]["sent_readings"], 0);
    central.stop();
}

#[test]
fn a_subscriber_at_centrals_own_broker_gets_a_long_history_whole() {
    let site = Site::new(&POLICY.replace("1s", "1m"));
    add_sink(&site, "own", "");
    let _central = site.central();
    let messages = subscribe(site.broker, "sdm/#");
    import(&site, &super::generated_rows(60_000).replace(",p1,", ",p0,").replace(",p2,", ",p0,"));
    for row in 0..60_000_u64 {
        assert_eq!(messages.recv_timeout(PATIENCE).unwrap().1["starts"], (1 << 53) + row);
    }
}

#[test]
fn readings_wait_for_a_subscriber_at_centrals_own_broker() {
    let site = Site::new(POLICY);
    import(&site, &rows(&["a", "b", "b"]));
    add_sink(&site, "own", "");
    let _central = site.central();
    await_error(&site, "no connected client subscribes");
    assert_eq!(statuses(&site)[0]["sent_readings"], 0);
    // A subscriber to some of the topics is enough.
    let messages = subscribe(site.broker, "sdm/pump/b");
    assert_eq!([(); 2].map(|()| messages.recv_timeout(PATIENCE).unwrap().1["flow"].clone()), [1, 2]);
    await_sent(&site, 3);
}

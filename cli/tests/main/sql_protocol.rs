//! The SQL port of a real central, as the `postgres` client sees it.

mod access;
mod catalog;
mod limits;
mod messages;
mod parameters;
mod statements;

use std::io::Write;
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, SystemTime};

use postgres::error::{DbError, SqlState};
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use weir_cdm::time::{MILLISECOND, SECOND, rfc3339};
use weir_testkit::free_port;
use weir_testkit::http::metric;

use crate::support::{Process, Site};

const POLICY: &str =
    "name = 'pump'\ntopic = 'sdm/pump/{device}'\nperiod = '1m'\n[tolerance]\nflow = 0\nlevel = 5\n";
/// 2024-05-01 at midnight, in seconds since 1970.
const START: i64 = 1_714_521_600;

/// A central with an SQL port.
struct Port {
    central: Process,
    site: Site,
    number: u16,
}

/// Returns a site that has stored `rows` readings of one pump, 10 ms apart. No two successive flows are the same.
fn site_with(rows: i64) -> Site {
    let site = Site::new(POLICY);
    let lines = (0..rows).map(|row| {
        format!(
            "{},p,{}.5,{}\n",
            rfc3339(START * SECOND + row * 10 * MILLISECOND),
            row * 7_919 % 1_000,
            row % 4
        )
    });
    site.write("data.csv", format!("time,device,flow,level\n{}", lines.collect::<String>()));
    std::fs::create_dir(site.path("central")).unwrap();
    site.weir(&format!("simulate data.csv --policy policy.toml --db {}", site.db));
    site
}

impl Port {
    /// `settings` are further top-level keys of `central.toml`.
    fn start(site: Site, settings: &str) -> Self {
        let number = free_port();
        site.edit(
            "central.toml",
            "[broker]",
            &format!("sql.listen = '127.0.0.1:{number}'\n{settings}\n[broker]"),
        );
        Self { central: site.central(), site, number }
    }

    fn config(&self) -> Config {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.number).user("anyone").dbname("anything");
        config
    }

    fn client(&self) -> Client {
        self.config().connect(NoTls).unwrap()
    }

    fn client_with_notices(&self) -> (Client, Receiver<DbError>) {
        let (sender, notices) = channel();
        let client = self.config().notice_callback(move |notice| sender.send(notice).unwrap()).connect(NoTls);
        (client.unwrap(), notices)
    }

    /// Logs in, sends these bytes, and reads nothing.
    fn send(&self, messages: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(("127.0.0.1", self.number)).unwrap();
        socket.write_all(&[&message("", b"\0\x03\0\0user\0anyone\0\0"), messages].concat()).unwrap();
        socket
    }

    fn metric(&self, name: &str) -> u64 {
        metric(self.site.http, &format!("weir_central_{name}"))
    }
}

/// Returns the time that is so many milliseconds after the first reading.
fn instant(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(START as u64) + Duration::from_millis(millis)
}

/// Returns a message of the protocol. The startup message has an empty `kind`.
fn message(kind: &str, body: &[u8]) -> Vec<u8> {
    [kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Runs a simple query, and returns each row as its cells with a space between them.
#[track_caller]
fn lines(client: &mut Client, sql: &str) -> Vec<String> {
    let rows = client.simple_query(sql).unwrap().into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    });
    rows.collect()
}

/// Asserts that the server has refused something with this code, and with a message that contains `words`.
#[track_caller]
fn assert_refused<T>(outcome: Result<T, postgres::Error>, code: &SqlState, words: &str) {
    let error = outcome.err().expect("it is refused");
    let error = error.as_db_error().unwrap_or_else(|| panic!("{error:?}"));
    assert!(error.code() == code && error.message().contains(words), "{error:?}");
}

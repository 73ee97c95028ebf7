//! Sequences of messages that the `postgres` client never sends.

use std::io::Read;
use std::net::Shutdown;

use super::{Port, lines, message, site_with};

/// Returns the type of each reply that follows the login.
fn reply_types(port: &Port, messages: &[Vec<u8>]) -> String {
    let mut replies = Vec::new();
    port.send(&[messages.concat(), message("X", b"")].concat()).read_to_end(&mut replies).unwrap();
    let (mut rest, mut types) = (replies.as_slice(), String::new());
    while let [kind, a, b, c, d, ..] = *rest {
        types.push(kind.into());
        rest = &rest[1 + u32::from_be_bytes([a, b, c, d]) as usize..];
    }
    types.split_once('Z').unwrap().1.into()
}

#[test]
fn named_statements_and_portals_leave_the_unnamed_ones_alone() {
    let port = Port::start(site_with(3), "");
    let messages = [
        message("P", b"\0SELECT flow FROM pump\0\0\0"),
        message("P", b"named\0SELECT 1\0\0\0"),
        message("B", b"\0\0\0\0\0\0\0\0"),
        message("B", b"other\0named\0\0\0\0\0\0\0"),
        message("E", b"\0\0\0\0\0"),
        message("S", b""),
    ];
    assert_eq!(reply_types(&port, &messages), "1122DDDCZ");
}

#[test]
fn a_statement_that_cannot_be_described_is_not_kept() {
    let port = Port::start(site_with(3), "");
    let prepare = |table: &str| {
        let parse = message("P", format!("s\0SELECT flow FROM {table}\0\0\0").as_bytes());
        [parse, message("D", b"Ss\0"), message("S", b"")].concat()
    };
    assert_eq!(reply_types(&port, &[prepare("pumps"), prepare("pump")]), "EZ1tTZ");
}

#[test]
fn damaged_messages_end_at_most_their_own_connection() {
    let port = Port::start(site_with(3), "");
    let whole = [
        message("P", b"s\0SHOW TimeZone\0\0\x01\0\0\x03\xf8"),
        message("D", b"Ss\0"),
        message("B", b"p\0s\0\0\x01\0\x01\0\x01\0\0\0\x0c\0\0\0\0\0\0\0\0\0\0\0\x14\0\x01\0\x01"),
        message("E", b"p\0\0\0\0\x01"),
        message("C", b"Pp\0"),
        message("S", b""),
        message("Q", b"SET a.b = E'\\n'\0"),
    ];
    assert_eq!(reply_types(&port, &whole), "1tT2Ds3ZCZ");
    let whole = whole.concat();
    for (index, byte) in (0..whole.len()).flat_map(|index| [0, 0x7f, 0xff].map(|byte| (index, byte))) {
        let mut damaged = whole.clone();
        damaged[index] = byte;
        let mut socket = port.send(&damaged);
        // The server may already have hung up, and may leave bytes unread, which resets the connection.
        let _ = socket.shutdown(Shutdown::Write);
        let _ = socket.read_to_end(&mut Vec::new());
    }
    assert_eq!(lines(&mut port.client(), "SELECT count(*) FROM pump"), ["3"]);
    assert!(!port.central.log().contains("panicked"));
}

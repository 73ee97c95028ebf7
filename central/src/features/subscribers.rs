//! Subscribers: programs that read results or a sink's topics on central's broker, each with a certificate of its own.
//!
//! A subscriber may publish nothing, and no filter of its reaches the topics of central and its gateways.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use weir_cdm::topic::{Level, TopicPattern};
use weir_mqtt::broker::covers;

use super::credentials::Authority;
use crate::config::{COMMANDS_TOPIC, RESERVED_TOPICS};
use crate::database::Store;
use crate::model::Subscriber;
use crate::repository::subscribers;

/// This keeps the certificate's common name within the 64 characters that X.509 allows.
const MAX_NAME_BYTES: usize = 40;
const MAX_FILTERS: usize = 64;
/// This and the limit on levels keep a filter within what Mosquitto takes in its ACL file.
const MAX_FILTER_BYTES: usize = 512;
const MAX_FILTER_LEVELS: usize = 64;

/// Writes a new subscriber's certificate and key into the folder `out`, and records it. The name must not be that of
/// another subscriber, unless that one is revoked.
pub fn add(authority: &Authority, store: &Store, name: &str, filters: &[String], out: &Path) -> Result<()> {
    check_name(name)?;
    ensure!((1..=MAX_FILTERS).contains(&filters.len()), "a subscriber has 1 to {MAX_FILTERS} topic filters");
    for filter in filters {
        check_filter(filter).with_context(|| format!("a subscriber cannot be granted {filter:?}"))?;
    }
    let subscriber = Subscriber {
        name: name.into(),
        common_name: format!("subscriber/{name}/{:08x}", fastrand::u32(..)),
        filters: filters.into(),
        revoked: false,
    };
    store.write(|tx| {
        ensure!(
            subscribers::all(tx)?.iter().all(|other| other.revoked || other.name != name),
            "there is a subscriber {name} already; choose another name, or run `weir subscriber revoke {name}` first"
        );
        let fingerprint = authority.write_subscriber_files(&subscriber.common_name, out)?;
        subscribers::add(tx, &subscriber, &fingerprint)
    })
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.');
    ensure!(
        name.len() <= MAX_NAME_BYTES
            && name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.chars().all(is_allowed),
        "{name:?} cannot be a subscriber's name; use up to {MAX_NAME_BYTES} ASCII letters, digits, dots, hyphens and \
         underscores, and begin with a letter or a digit"
    );
    Ok(())
}

fn check_filter(filter: &str) -> Result<()> {
    // A filter is the rest of a line in the store and in Mosquitto's ACL file, and Mosquitto trims it.
    ensure!(
        !filter.contains(char::is_control) && filter.trim() == filter,
        "a filter has no control character, and no space at either end"
    );
    ensure!(
        (1..=MAX_FILTER_BYTES).contains(&filter.len()) && filter.split('/').count() <= MAX_FILTER_LEVELS,
        "a filter has 1 to {MAX_FILTER_BYTES} bytes, in up to {MAX_FILTER_LEVELS} levels"
    );
    let pattern: TopicPattern = filter.parse().map_err(|error: String| anyhow!(error))?;
    ensure!(pattern.names().next().is_none(), "a filter has no named levels; write {}", pattern.filter());
    ensure!(
        matches!(&pattern.levels()[0], Level::Literal(first) if !first.starts_with('$') && !RESERVED_TOPICS.contains(&first.as_str())),
        "its first level must be a name, as in results/#, which does not begin with $ and is none of {}",
        RESERVED_TOPICS.join(", ")
    );
    ensure!(!covers(filter, COMMANDS_TOPIC), "the messages on {COMMANDS_TOPIC} hold the admin token");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_stays_outside_weirs_own_topics_and_on_one_line() {
        for filter in ["results/#", "sdm/+/p1", "/plant/#", "Süd 1/a%2Fb", "statuses/#", "a/control"] {
            check_filter(filter).unwrap();
        }
        for (filter, cause) in [
            ("#", "first level"),
            ("+/site-1/#", "first level"),
            ("cdm/#", "first level"),
            ("control", "first level"),
            ("status/+", "first level"),
            ("centrals/events", "first level"),
            ("$SYS/#", "first level"),
            ("$share/group/cdm/#", "first level"),
            ("a\ntopic read #", "control character"),
            (" cdm/#", "space"),
            ("a ", "space"),
            ("", "1 to 512 bytes"),
            ("a".repeat(513).as_str(), "1 to 512 bytes"),
            ("a/".repeat(64).as_str(), "64 levels"),
            ("a/#/b", "last level"),
            ("a/b+", "whole level"),
            ("sdm/{device}", "write sdm/+"),
        ] {
            let error = check_filter(filter).unwrap_err().to_string();
            assert!(error.contains(cause), "{filter}: {error}");
        }
    }

    #[test]
    fn a_name_suits_a_folder_and_a_certificate() {
        for name in ["scada", "Line_2.north-1", &"a".repeat(40)] {
            check_name(name).unwrap();
        }
        for name in ["", "a/b", "..", "-a", "a b", "a\nb", "a%u", "süd", &"a".repeat(41)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}

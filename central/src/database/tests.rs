//! Tests of transactions, of reading an older store, and of copying a store, all on SQLite.

use anyhow::{Result, bail};

use super::{Location, Reader, Store, Transaction};

fn add_page(tx: &Transaction<'_>, name: &str) -> Result<()> {
    tx.run("INSERT INTO page VALUES (?, '{}')", [name])
}

fn page_names(db: &Reader) -> Vec<String> {
    db.all("SELECT name FROM page ORDER BY name", []).unwrap()
}

#[test]
fn a_failed_write_stores_nothing_and_a_failed_attempt_undoes_only_itself() {
    let store = Store::in_memory().unwrap();
    let add_and_fail = |tx: &Transaction<'_>| -> Result<()> {
        add_page(tx, "undone")?;
        bail!("on purpose")
    };
    assert!(store.write(add_and_fail).is_err());
    let written = store.write(|tx| {
        add_page(tx, "before")?;
        assert!(tx.attempt(|| add_and_fail(tx)).is_err());
        add_page(tx, "later")
    });
    written.unwrap();
    assert_eq!(page_names(&store), ["before", "later"]);
}

#[test]
fn a_table_that_an_older_store_lacks_reads_as_empty_until_it_is_migrated() {
    let folder = tempfile::tempdir().unwrap();
    let location = Location::File(folder.path().join("weir.db"));
    Store::create_v1(&location, |_| Ok(())).unwrap();
    let db = Store::open_existing(&location).unwrap();
    let count = |table: &str| db.first::<u64>(&format!("SELECT count(duplicate_until) FROM {table}"), []);
    assert_eq!(count(db.table_or_empty("link")).unwrap(), Some(0));
    assert!(count("link").is_err());
    Store::open(&location).unwrap();
    assert_eq!(count("link").unwrap(), Some(0));
}

#[test]
fn a_copy_has_every_row_and_reuses_no_id() {
    let add_result = |tx: &Transaction<'_>| {
        tx.insert(
            "INSERT INTO result (query, stop, revision, gist, has_rows, text) VALUES ('q', 0, 0, x'', 0, '')",
            [],
        )
    };
    let store = Store::in_memory().unwrap();
    let deleted_id = store.write(add_result).unwrap();
    store.write(|tx| tx.run("DELETE FROM result", [])).unwrap();
    store.write(|tx| add_page(tx, "kept")).unwrap();
    let copy = store.copy().unwrap();
    assert_eq!(page_names(&copy), ["kept"]);
    assert_eq!(copy.write(add_result).unwrap(), deleted_id + 1);
}

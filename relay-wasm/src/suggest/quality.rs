//! Finds the keys of sampled rows that say whether the rows' values are good.

use std::collections::BTreeSet;

use weir_cdm::decimal::Decimal;
use weir_cdm::settings::quoted;

use super::columns::{Cell, Column, NEARLY_ALL};
use super::words;
use crate::payload::quality::{OPC_DA_GOOD, OPC_UA_FIRST_NOT_GOOD, is_good_word};

/// Names that a quality may have, although a reading or a machine's state may have them too.
const POSSIBLE_NAMES: &str = "quality dataquality qualitycode q qc qual valid isvalid status statuscode";
/// The number of cells among which a key's usual value is sought.
const MAX_CELLS_TRIED: usize = 20;

pub struct QualityKeys {
    pub paths: Vec<String>,
    /// The value of `good_quality` in TOML, if the usual ones do not apply.
    pub good: Option<String>,
    /// Whether the sample did not settle which quality is good.
    pub is_guess: bool,
}

/// A key that may hold a quality, which only the user can tell.
pub struct PossibleQuality {
    pub path: String,
    /// The value of `good_quality` in TOML.
    pub good: String,
}

/// Returns a key that is named like a quality, and whose usual value is one that often means good.
pub fn possible_quality(free: &[&Column]) -> Option<PossibleQuality> {
    let good_value = |cell: &Cell| match (cell.flag, cell.number) {
        (Some(flag), _) => flag.then(|| "true".to_owned()),
        (_, Some(code)) => {
            [0, 1, OPC_DA_GOOD].iter().any(|&good| code == Decimal::new(good, 0)).then(|| code.to_string())
        }
        _ => (is_good_word(&cell.text) || words::is_key(&cell.text, "ok valid")).then(|| quoted(&cell.text)),
    };
    let own = || free.iter().filter(|column| !column.is_outer);
    own().filter(|column| words::is_key(&column.path, POSSIBLE_NAMES)).find_map(|column| {
        let has_readings = own().any(|other| other.path != column.path && !other.is_text());
        let candidates: BTreeSet<_> =
            column.cells.values().filter_map(good_value).take(MAX_CELLS_TRIED).collect();
        let is_usual = |good: &String| column.share(|cell| good_value(cell).as_ref() == Some(good)) >= 0.5;
        let good = candidates.into_iter().find(is_usual).filter(|_| has_readings)?;
        Some(PossibleQuality { path: column.path.clone(), good })
    })
}

/// Returns the keys that hold a quality. Unless the rows are shaped like tags' values, a key such as `status` is
/// more likely the state of a machine, and only the words of OPC show that it is not.
pub fn quality_keys(free: &[&Column], values: &[&Column], is_list: bool) -> Option<QualityKeys> {
    // OPC UA writes a status only when it is not good, so the sample may have none.
    if values.iter().any(|value| value.path.starts_with("Value.Value")) {
        let paths = ["Value.StatusCode", "Value.Status", "StatusCode", "Status"].map(String::from).into();
        return Some(QualityKeys { paths, good: Some("[\"good\", 0]".into()), is_guess: false });
    }
    free.iter()
        .filter(|column| !column.is_outer)
        .find_map(|column| quality_of(column, is_list, !values.is_empty()))
}

fn quality_of(column: &Column, is_list: bool, has_value: bool) -> Option<QualityKeys> {
    let is_tagged = is_list || has_value;
    let keys = |path: &str, good: Option<String>, is_guess| {
        Some(QualityKeys { paths: vec![path.into()], good, is_guess })
    };
    let path = column.path.as_str();
    if let Some((status, _)) = path.rsplit_once('.')
        && has_value
        && words::is_key(status, "statuscode status quality")
        && words::is_key(path, "code symbol")
        && column.share(|cell| is_status_word(cell) || cell.number.is_some_and(is_ua_status)) == 1.0
    {
        return keys(status, None, false);
    }
    let is_named = words::is_key(path, "quality dataquality qualitycode")
        || (is_tagged && words::is_key(path, "q qc qual qos valid isvalid good"));
    let may_be = is_named || (has_value && words::is_key(path, "status statuscode s"));
    let has_opc_words = words::is_key(path, POSSIBLE_NAMES) && column.share(is_status_word) == 1.0;
    if !(may_be || has_opc_words) || path.contains('.') && !has_value {
        return None;
    }
    let has = |test: &dyn Fn(&Cell) -> bool| column.cells.values().any(test);
    let is_code = |cell: &Cell, code: i128| cell.number == Some(Decimal::new(code, 0));
    if column.share(is_status_word) > NEARLY_ALL
        || (is_named && column.share(|cell| cell.flag.is_some()) == 1.0)
    {
        return keys(path, None, false);
    }
    if column.is_text() {
        let word = column.cells.values().find(|cell| words::is_key(&cell.text, "ok valid"))?;
        return has_value.then(|| keys(path, Some(quoted(&word.text)), !is_named))?;
    }
    if column.share(|cell| is_code(cell, OPC_DA_GOOD)) > 0.3 && (is_named || has_value) {
        return keys(path, None, false);
    }
    if !has_value {
        return None;
    }
    if column.share(|cell| cell.number.is_some_and(is_ua_status)) == 1.0 && has(&|cell| !is_code(cell, 0)) {
        return keys(path, Some("0".into()), false);
    }
    // 0 is good in OPC UA and bad in OPC DA, and beside 1 it may be either. Most values are usually good.
    let usual = [0, 1].into_iter().find(|&code| column.share(|cell| is_code(cell, code)) > 0.5)?;
    let is_status_of_tag = is_list && words::is_key(path, "status") && !has(&|cell| !is_code(cell, 0));
    (is_named || is_status_of_tag || words::is_key(path, "statuscode"))
        .then(|| keys(path, Some(usual.to_string()), true))?
}

fn is_status_word(cell: &Cell) -> bool {
    is_good_word(&cell.text)
        || words::split(&cell.text)
            .first()
            .is_some_and(|first| ["bad", "uncertain", "stale"].contains(&first.as_str()))
}

fn is_ua_status(code: Decimal) -> bool {
    code.is_zero() || code >= Decimal::new(OPC_UA_FIRST_NOT_GOOD, 0)
}

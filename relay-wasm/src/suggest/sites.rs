//! Finds the level of a topic that names the site. A gateway usually hears only its own site, so that level never
//! varies in its sample. Making it a dimension gives every site the same policy, and all of them one table.

use super::words;

/// Words that come before a site's name, as in `sites/leeds` and `plant-7`.
const SITE_WORDS: &str = "site sites plant plants factory factories farm farms store stores building buildings \
    location locations facility facilities station stations depot depots branch branches vessel vessels campus \
    warehouse warehouses school schools";
/// Words that say what a topic carries, and so are not a site's name.
const COMMON_WORDS: &str = "data telemetry tele sensor sensors device devices status state event events up uplink \
    json raw metrics measurement measurements readings values tags app application gateway gw node nodes meter \
    meters pump pumps tank tanks fan fans motor motors boiler hvac weather env environment plc modbus opc opcua \
    lora ble mqtt iot sdm line machine machines log logs alarm alarms inverter solar water gas air out pub dt \
    compressor chiller valve room rooms stream";

/// Returns the index of the level that is the site's name. `levels` has the text of each level that all the
/// topics share, and `None` for each that varies. `known` are names that the site may go by.
pub fn constant_level(levels: &[Option<&str>], known: &[&str]) -> Option<usize> {
    let constants = || levels.iter().enumerate().filter_map(|(index, text)| Some((index, (*text)?)));
    let is_known = |(_, text): &(usize, &str)| known.iter().any(|name| name.eq_ignore_ascii_case(text));
    let may_be_site = |(index, text): &(usize, &str)| index + 1 < levels.len() && !is_common(text);
    let is_marked = |(index, text): &(usize, &str)| is_marked(levels, *index, text);
    // An id above the devices, as in `acme/ws-017/{device}`.
    let is_numbered = |(index, text): &(usize, &str)| {
        is_numbered(text) && levels[*index..].contains(&None) && !levels[..*index].contains(&None)
    };
    // The order of ISA-95: enterprise, site, area and so on.
    let is_second = |(index, _): &(usize, &str)| {
        *index == 1 && levels.len() >= 4 && levels[0].is_some_and(|first| !is_common(first))
    };
    let candidates = || constants().filter(may_be_site);
    let found = constants()
        .find(is_known)
        .or_else(|| candidates().find(is_marked))
        .or_else(|| candidates().find(is_numbered))
        .or_else(|| candidates().find(is_second));
    found.map(|(index, _)| index)
}

/// Returns whether a level's text follows a word for a site, in the level before or in its own.
pub fn is_marked(levels: &[Option<&str>], index: usize, text: &str) -> bool {
    let is_site_word = |word: &str| words::is_key(word, SITE_WORDS);
    let follows_word = index.checked_sub(1).and_then(|before| levels[before]).is_some_and(is_site_word);
    let first_word = text.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    follows_word || (first_word.len() < text.len() && is_site_word(first_word))
}

/// Returns whether the text is an id such as `p1` or `0042`, rather than a version or a quantity such as `co2`.
pub fn is_numbered(text: &str) -> bool {
    let is_version = text.strip_prefix(['v', 'V']).is_some_and(|rest| rest.parse::<f64>().is_ok());
    let is_word = words::is_key(text, "co2 pm10 pm25 rtl433 zigbee2mqtt");
    text.contains(|c: char| c.is_ascii_digit()) && !is_version && !is_word
}

fn is_common(text: &str) -> bool {
    let is_version = text.contains(|c: char| c.is_ascii_digit()) && !is_numbered(text);
    text.is_empty()
        || is_version
        || words::is_key(text, COMMON_WORDS)
        || words::is_key(text, SITE_WORDS)
        || words::is_quantity(text)
}

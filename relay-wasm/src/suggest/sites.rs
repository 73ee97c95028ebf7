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
/// First levels that software or custom gives to every site's topics.
const USUAL_PREFIXES: &str = "home house homie homeassistant esphome shellies shelly tasmota stat zwave zwavejs \
    openhab domoticz emon owntracks frigate ruuvi wled evcc openwb teslamate nodered kepware iotgateway ignition \
    edge edgex te tedge things aws azure lorawan uns weir test demo dev prod";

/// Returns the index of the level that the user or the topic says is the site's name. `levels` has the text of each
/// level that all the topics share, and `None` for each that varies. `known` are names that the site may go by.
pub fn stated_level(levels: &[Option<&str>], known: &[&str]) -> Option<usize> {
    let is_known = |text: &str| known.iter().any(|name| name.eq_ignore_ascii_case(text));
    let marked = || candidates(levels).find(|&(index, text)| is_marked(levels, index, text));
    levels.iter().position(|text| text.is_some_and(is_known)).or_else(|| Some(marked()?.0))
}

/// Returns the index of a level that is placed as a site's name usually is.
pub fn likely_level(levels: &[Option<&str>]) -> Option<usize> {
    // An id above the devices, as in `acme/ws-017/{device}`.
    let is_numbered = |(index, text): &(usize, &str)| {
        is_numbered(text) && levels[*index..].contains(&None) && !levels[..*index].contains(&None)
    };
    // The order of ISA-95: enterprise, site, area and so on.
    let is_second = |(index, _): &(usize, &str)| {
        *index == 1 && levels.len() >= 4 && levels[0].is_some_and(|first| !is_common(first))
    };
    let found = candidates(levels).find(is_numbered).or_else(|| candidates(levels).find(is_second));
    found.map(|(index, _)| index)
}

/// Returns whether the first level may be a site's name. A later level has to say what the topics carry, since in
/// `mixer/{device}` the first one does.
pub fn may_be_first_level(levels: &[Option<&str>]) -> bool {
    candidates(levels).next().is_some_and(|(index, text)| index == 0 && text.chars().count() > 1)
        && levels[1..].iter().any(Option::is_some)
}

/// Returns the index and text of each level that could be a site's name.
fn candidates<'a>(levels: &[Option<&'a str>]) -> impl Iterator<Item = (usize, &'a str)> {
    let constants = levels.iter().enumerate().filter_map(|(index, text)| Some((index, (*text)?)));
    constants.filter(|(index, text)| index + 1 < levels.len() && !is_common(text))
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
        || words::is_key(text, USUAL_PREFIXES)
        || words::is_key(text, SITE_WORDS)
        || words::is_quantity(text)
}

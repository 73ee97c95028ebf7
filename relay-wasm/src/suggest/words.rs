//! What the names of fields and the levels of topics suggest about their contents. Names are only one kind of
//! evidence, which the other modules weigh against the values that they have seen.

const QUANTITIES: &str = "temp temperature humidity hum rh pressure press flow level volt volts voltage vdd \
    current amp amps power energy speed rpm battery batt rssi snr co2 voc tvoc lux illuminance light moisture \
    wind rain ph frequency freq weight distance depth vibration torque load pm10 pm25 conductivity turbidity \
    luminosity dewpoint watts kwh altitude noise";
const DEVICES: &str = "device dev sensor node station site location machine asset meter host mote serial mac \
    deveui eui imei hw beacon address addr probe room slave channel ch model";
const TAGS: &str = "tag tagname metric measurement measure quantity parameter param variable var point \
    datapoint signal property attribute type kind displayname nodeid key path register obis";
const CODES: &str = "status state code mode error err errors fault alarm alarms flag flags type kind version \
    ver fw firmware port fport channel address addr index idx id quality step phase major minor bits mask sf dr \
    recipe batch lot gear";
const SEQUENCES: &str = "seq seqno sequence sequencenumber fcnt nonce";
const COUNTERS: &str = "total totaliser totalizer counter count cnt energy kwh wh mwh pulses odometer uptime \
    cycles starts hours";
const TIMES: &str = "t ts tst time timestamp stamp datetime date dt at epoch seen utc";
/// Words for a time that is not that of the reading.
const OTHER_TIMES: &str =
    "boot start started expire expires expiry next install installed up run on off due cycle response";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Splits a name into words in lower case, at punctuation and where a capital follows a small letter.
pub fn split(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_small = false;
    for c in name.chars() {
        if after_small && c.is_uppercase() {
            spaced.push(' ');
        }
        after_small = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

/// Returns the words of a path's last key.
fn of_last_key(path: &str) -> Vec<String> {
    split(path.rsplit('.').next().unwrap_or_default())
}

/// Returns whether the last word of a path's last key, or that whole key, is in the list.
pub fn ends_in(path: &str, list: &str) -> bool {
    let words = of_last_key(path);
    words.last().is_some_and(|last| is_among(last, list)) || is_among(&words.concat(), list)
}

/// Returns whether a path's whole last key is in the list, whatever its letter case and punctuation.
pub fn is_key(path: &str, list: &str) -> bool {
    is_among(&of_last_key(path).concat(), list)
}

/// Returns whether the text names a physical quantity, as `inletTemp` and `flow2` do.
pub fn is_quantity(text: &str) -> bool {
    split(text).iter().any(|word| {
        is_among(word, QUANTITIES)
            || is_among(word.trim_end_matches(|c: char| c.is_ascii_digit()), QUANTITIES)
    })
}

/// Returns whether a key says only that it holds a value, and not of what.
pub fn is_value_key(path: &str) -> bool {
    (is_key(path, "v pv reading measurement data body") || ends_in(path, "value val")) && !is_quantity(path)
        || of_last_key(path).first().is_some_and(|first| first == "value")
}

/// Returns whether a key suggests that its values name devices, as `mac`, `deviceId` and `sensor_name` do.
pub fn is_device_key(path: &str) -> bool {
    let whole = of_last_key(path).concat();
    let stem = ["id", "name", "number", "address"].iter().find_map(|end| whole.strip_suffix(end));
    !is_key(path, "nodeid") && (ends_in(path, DEVICES) || stem.is_some_and(|stem| is_among(stem, DEVICES)))
}

/// Returns whether a key suggests that its values name quantities.
pub fn is_tag_key(path: &str) -> bool {
    let whole = of_last_key(path).concat();
    let stem = ["id", "name"].iter().find_map(|end| whole.strip_suffix(end));
    let is_data_type = is_key(path, "datatype valuetype messagetype msgtype uatype");
    !is_data_type && (ends_in(path, TAGS) || stem.is_some_and(|stem| is_among(stem, TAGS)))
}

pub fn is_unit_key(path: &str) -> bool {
    ends_in(path, "unit units uom") || is_key(path, "u eu unitofmeasurement")
}

pub fn is_time_key(path: &str) -> bool {
    ends_in(path, TIMES) && !of_last_key(path).iter().any(|word| is_among(word, OTHER_TIMES))
}

/// Returns whether a key numbers messages.
pub fn is_sequence_key(path: &str) -> bool {
    ends_in(path, SEQUENCES) || is_key(path, "msgid messageid")
}

/// Returns whether a measure's whole numbers are likely to be labels, between which there is no distance.
pub fn is_code_name(name: &str) -> bool {
    ends_in(name, CODES) || is_sequence_key(name)
}

pub fn is_counter_name(name: &str) -> bool {
    split(name).iter().any(|word| is_among(word, COUNTERS))
}

/// Returns whether the text is a MAC address or an EUI, with or without separators.
pub fn is_hardware_address(text: &str) -> bool {
    let digits = text.chars().filter(|c| !matches!(c, ':' | '-'));
    matches!(digits.clone().count(), 12 | 16) && digits.clone().all(|c| c.is_ascii_hexdigit())
}

/// Returns whether a field's name suggests that it says which device a reading is from.
pub fn is_identity_name(name: &str) -> bool {
    const NAMES: &str = "device sensor node station site location machine asset meter host mote serial mac \
        deveui model channel name tag";
    let lower = name.to_lowercase();
    let last_word = lower.rsplit(['_', '-', '.', ' ']).next().unwrap_or_default();
    let is_known = |name: &str| is_among(name, NAMES);
    is_known(&lower)
        || ["id", "name"].contains(&last_word)
        || ["id", "name"].iter().any(|end| lower.strip_suffix(end).is_some_and(is_known))
}

//! A stream of the level logger's messages, which only its decoder reads.

use weir_cdm::time::SECOND;
use weir_mqtt::Publication;
use weir_testkit::mqtt::publish;

use super::Site;

pub const WELLS: &str = "name = 'wells'\ntopic = 'sdm/wells/{well}'\nperiod = '1s'\ndecoder = 'level-logger'\ntolerance.level = 0.5\n";

/// Returns a payload with these levels in millimetres, a second apart, at -1.25 degrees.
pub fn payload(first_second: u32, levels: &[u16]) -> Vec<u8> {
    let mut payload = [&[0xF5, 0x4C], first_second.to_be_bytes().as_slice(), &[0, 1]].concat();
    for level in levels {
        payload.extend(level.to_be_bytes());
        payload.extend((-125_i16).to_be_bytes());
    }
    payload.push(payload.iter().fold(0, |sum: u8, byte| sum.wrapping_add(*byte)));
    payload
}

/// Publishes one message with these levels, the last of which is taken now.
pub fn send_levels(site: &Site, levels: &[u16]) {
    let first_second = (weir_service::now() / SECOND) as u32 - levels.len() as u32;
    publish(site.local, &[Publication::new("sdm/wells/7", payload(first_second, levels))]);
}

/// Adds the stream to the gateway's config file.
pub fn add_wells(site: &Site) {
    site.write("gateway.toml", site.read("gateway.toml") + "[[stream]]\n" + WELLS);
}

//! Small files of messages, and policies for them, for this crate's tests.

use weir_cdm::time::{DAY, SECOND, Time};
use weir_relay::files::{Record, Records};

use crate::direct_run::DirectRun;
use crate::memory_store::MemoryStore;

/// The time of the first message, which is the start of a period.
pub const START: Time = 20_000 * DAY;

/// Returns a policy with a period of a minute, and with the further keys given.
pub fn policy(keys: &str) -> String {
    format!("name = \"tank\"\ntopic = \"tank/{{device}}\"\nperiod = \"1m\"\n{keys}")
}

/// Returns one message a second from one device, each with the next of `levels`.
pub fn records(levels: impl IntoIterator<Item = f64>) -> Vec<Record> {
    let mut csv = String::from("time,device,level\n");
    for (index, level) in (0..).zip(levels) {
        csv += &format!("{},a,{level:.1}\n", weir_cdm::time::rfc3339(START + index * SECOND));
    }
    let policy = weir_cdm::policy::Policy::from_toml(&policy("")).unwrap();
    Records::open(csv.as_bytes(), &policy).unwrap().map(Result::unwrap).collect()
}

/// Returns ten minutes of levels that jump about between 0 and 10.
pub fn noisy_records() -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(1);
    records([0.0, 10.0].into_iter().chain((2..600).map(|_| random.f64() * 10.0)))
}

/// Returns the readings merged under the policy with these keys, and the same readings with nothing lost.
pub fn merged_and_lossless(keys: &str, records: &[Record]) -> (MemoryStore, MemoryStore) {
    let run = DirectRun::new(&policy(keys), records, 1).unwrap();
    let lossless = crate::direct_run::rerun(&policy("detail = \"raw\""), records, 1, &run.cuts).unwrap();
    (MemoryStore::decode(&run.frames).unwrap(), MemoryStore::decode(&lossless).unwrap())
}

//! An alarm as central stores it.

use weir_cdm::alarm::Alarm;
use weir_cdm::time::Time;

/// A gateway's message that a series has passed a limit or is back within it, and where it came from.
#[derive(Clone, Debug)]
pub struct StoredAlarm {
    /// Rises with every alarm that is stored.
    pub id: i64,
    pub gateway: String,
    pub stream: String,
    /// When central received the alarm.
    pub received: Time,
    pub alarm: Alarm,
}

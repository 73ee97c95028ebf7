//! What a gateway tells central of the machine and the process that it runs in.

use weir_cdm::control::site::Health;

/// The gateway's view of its surroundings. A gateway in virtual time has none.
pub trait Machine: Send + Sync {
    fn health(&self) -> Health;

    /// Returns the latest lines of the log that are warnings or errors, oldest first.
    fn recent_warnings(&self) -> Vec<String>;
}

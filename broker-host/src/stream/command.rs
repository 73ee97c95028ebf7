//! What the rest of the gateway can ask of a stream's worker.

use std::mem::discriminant;
use std::sync::{Arc, Mutex};

use crate::lock;
use crate::policy_text::PolicyText;
use crate::shedding::LoadDecision;

#[derive(Debug)]
pub(crate) enum Command {
    /// Switch to `policy` at the first cut at or after this position of the live run.
    ChangePolicy { policy: Arc<PolicyText>, from_position: u64 },
    /// Show in the status that central's policy of this version was refused before it reached the worker.
    ReportRefusedPolicy { version: u64, cause: String },
    /// Work within the time and memory that the shedder allows.
    SetThrottle(LoadDecision),
    /// Begin a new generation of the catalogue if this one, of which central has refused a frame, is in use.
    RestartCatalogue { refused_generation: u32 },
}

/// The commands that the worker has not taken yet. A command supersedes an earlier one of its
/// kind, so the queue stays short even if the worker is held up or has finished.
#[derive(Default)]
pub(super) struct CommandQueue(Mutex<Vec<Command>>);

impl CommandQueue {
    pub fn push(&self, command: Command) {
        let mut commands = lock(&self.0);
        commands.retain(|earlier| discriminant(earlier) != discriminant(&command));
        commands.push(command);
    }

    /// Empties the queue, and returns its commands in the order in which they were sent.
    pub fn take(&self) -> Vec<Command> {
        std::mem::take(&mut lock(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_supersedes_only_an_earlier_one_of_its_kind() {
        let queue = CommandQueue::default();
        queue.push(Command::RestartCatalogue { refused_generation: 1 });
        queue.push(Command::SetThrottle(LoadDecision::default()));
        queue.push(Command::RestartCatalogue { refused_generation: 2 });
        assert!(matches!(
            queue.take()[..],
            [Command::SetThrottle(_), Command::RestartCatalogue { refused_generation: 2 }]
        ));
        assert!(queue.take().is_empty());
    }
}

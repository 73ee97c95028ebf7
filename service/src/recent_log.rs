//! The latest warnings and errors of this process, for an operator who cannot read its standard error.

use std::collections::VecDeque;
use std::io;
use std::sync::{Mutex, PoisonError};

const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 400;

static LINES: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

/// Takes each event that the logger has formatted, in one write.
pub(crate) struct RecentLog;

impl io::Write for RecentLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(&event[..event.len().min(MAX_LINE_BYTES)]).trim_end().to_owned();
        let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
        // A fault that repeats must not push out all the others.
        lines.retain(|earlier| without_time(earlier) != without_time(&line));
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn without_time(line: &str) -> &str {
    line.split_once(' ').map_or(line, |(_, rest)| rest)
}

/// Returns the latest different warnings and errors, oldest first. Each has the time at which it last occurred.
pub fn recent_warnings() -> Vec<String> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
}

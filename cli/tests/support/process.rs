//! A child process that a test starts, signals and reads the log of.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use weir_testkit::{eventually, until};

/// A process that is killed when it is dropped. Its output is shown if the test fails.
pub struct Process {
    pub(super) child: Child,
    pub(super) log: PathBuf,
}

impl Process {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{signal} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(&mut self) {
        assert!(eventually("a process ends", || self.child.try_wait().unwrap()).success());
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal("TERM");
        self.finish();
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(text, || self.log().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "---- {}\n{}",
                self.log.display(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(4_000))..]
            );
        }
    }
}

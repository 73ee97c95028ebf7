//! Collects what a file's reader assumed or skipped, to show to the user. Its memory does not grow with the
//! file.

#[derive(Debug, Default)]
pub struct Notes {
    assumptions: Vec<String>,
    tallies: Vec<LineCount>,
}

/// How many lines one remark applies to.
#[derive(Debug)]
struct LineCount {
    what: &'static str,
    count: u64,
    first_line: u64,
}

impl Notes {
    /// Records an assumption about the whole file, unless it is recorded already.
    pub fn assume(&mut self, assumption: &str) {
        if !self.assumptions.iter().any(|known| known == assumption) {
            self.assumptions.push(assumption.into());
        }
    }

    /// Counts one more line of the kind that `what` describes.
    pub fn tally(&mut self, what: &'static str, line: u64) {
        match self.tallies.iter_mut().find(|tally| tally.what == what) {
            Some(tally) => tally.count += 1,
            None => self.tallies.push(LineCount { what, count: 1, first_line: line }),
        }
    }

    /// Returns the notes as lines of text, the assumptions first.
    pub fn lines(&self) -> Vec<String> {
        let tallies = self.tallies.iter().map(|LineCount { what, count, first_line }| {
            format!("{what}: {count}, {}on line {first_line}", if *count > 1 { "the first " } else { "" })
        });
        self.assumptions.iter().cloned().chain(tallies).collect()
    }
}

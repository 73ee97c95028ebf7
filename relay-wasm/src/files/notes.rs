//! What a reader assumed or skipped, in memory that does not grow with the file.

#[derive(Debug, Default)]
pub struct Notes {
    assumptions: Vec<String>,
    tallies: Vec<Tally>,
}

#[derive(Debug)]
struct Tally {
    what: &'static str,
    count: u64,
    first_line: u64,
}

impl Notes {
    pub fn assume(&mut self, assumption: &str) {
        if !self.assumptions.iter().any(|known| known == assumption) {
            self.assumptions.push(assumption.into());
        }
    }

    pub fn tally(&mut self, what: &'static str, line: u64) {
        match self.tallies.iter_mut().find(|tally| tally.what == what) {
            Some(tally) => tally.count += 1,
            None => self.tallies.push(Tally { what, count: 1, first_line: line }),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let tallies = self.tallies.iter().map(|Tally { what, count, first_line }| {
            format!("{what}: {count}, {}on line {first_line}", if *count > 1 { "the first " } else { "" })
        });
        self.assumptions.iter().cloned().chain(tallies).collect()
    }
}

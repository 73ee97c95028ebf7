//! The numbers that stand for streams' names within a session.

const MAX_NAMES: usize = 256;

/// Both ends add each name as its last piece passes, so they agree without sending the numbers. Once all numbers
/// are taken, a new name takes that of the oldest.
#[derive(Default)]
pub struct Names {
    names: Vec<String>,
    next: usize,
}

impl Names {
    pub fn add(&mut self, name: String) {
        match self.names.get_mut(self.next) {
            Some(oldest) => *oldest = name,
            None => self.names.push(name),
        }
        self.next = (self.next + 1) % MAX_NAMES;
    }

    pub fn number(&self, name: &str) -> Option<u8> {
        self.names.iter().position(|known| known == name).map(|number| number as u8)
    }

    pub fn name(&self, number: u8) -> Option<&str> {
        self.names.get(usize::from(number)).map(String::as_str)
    }
}

//! The ledger: counts of what became of every message in a gateway's journal, so that none is lost
//! unseen.

use serde::{Deserialize, Serialize};

macro_rules! ledger {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counts by cause. Each message is in exactly one of the first [`Ledger::CAUSES`] fields.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Ledger {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_zero")] pub $name: u64,)*
        }

        impl Ledger {
            /// The names of the fields, in order.
            pub const NAMES: [&str; Self::FIELDS] = [$(stringify!($name)),*];

            /// Returns the counts, in the order of [`Ledger::NAMES`].
            pub fn counts(&self) -> [u64; Self::FIELDS] {
                [$(self.$name),*]
            }

            /// Returns the ledger with these counts, in the order of [`Ledger::NAMES`].
            pub fn from_counts([$($name),*]: [u64; Self::FIELDS]) -> Self {
                Self { $($name),* }
            }
        }
    };
}

ledger! {
    /// Messages whose readings are in the totals.
    counted,
    /// Replays of retained messages that were counted before, messages whose id was seen before, and messages
    /// that only repeat earlier samples.
    duplicate,
    /// Messages that were understood and held no reading.
    empty,
    /// Messages that could not be read, or were past a limit.
    rejected,
    /// Messages that trapped even the built-in module.
    quarantined,
    /// Messages thinned out under load.
    shed,
    /// Messages lost to a full or damaged journal or spool.
    dropped,
    /// Rows whose own time was unusable, and which have their arrival time.
    retimed_rows,
    /// Fields that held no value: null, NaN, a sentinel, a bad status.
    absent_values,
    /// Fields whose value could not be used, such as one past a limit or under an unknown alias.
    refused_values,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Ledger {
    /// The number of fields.
    pub const FIELDS: usize = 10;
    /// The number of leading fields that count messages. The others count rows or values.
    pub const CAUSES: usize = 7;

    /// Returns how many messages the ledger accounts for.
    pub fn messages(&self) -> u64 {
        self.counts()[..Self::CAUSES].iter().fold(0, |sum, &count| sum.saturating_add(count))
    }
}

impl std::ops::AddAssign for Ledger {
    fn add_assign(&mut self, other: Self) {
        let mine = self.counts();
        let theirs = other.counts();
        *self = Self::from_counts(std::array::from_fn(|index| mine[index].saturating_add(theirs[index])));
    }
}

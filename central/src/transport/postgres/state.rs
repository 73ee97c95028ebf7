//! A session's transaction and settings.
//!
//! A transaction holds nothing of the store. It decides only how long cursors and settings last, and which statements
//! are refused after an error, because drivers rely on that.

use pgwire::messages::response::TransactionStatus;

use super::command::{Assignment, Control};
use super::diagnostic::{Diagnostic, Result, SqlState, refuse};
use super::settings::Settings;

const MAX_SAVEPOINTS: usize = 1_000;

struct Transaction {
    /// The settings to which a rollback returns.
    settings: Settings,
    savepoints: Vec<(String, Settings)>,
    has_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
}

/// What a statement of [`Control`] has done.
pub struct Applied {
    /// The tag of its CommandComplete.
    pub tag: &'static str,
    pub notices: Vec<Diagnostic>,
    /// `Some` if it has ended a transaction.
    pub ending: Option<Ending>,
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    transaction: Option<Transaction>,
}

impl State {
    pub fn status(&self) -> TransactionStatus {
        match &self.transaction {
            None => TransactionStatus::Idle,
            Some(transaction) if transaction.has_failed => TransactionStatus::Error,
            Some(_) => TransactionStatus::Transaction,
        }
    }

    /// Marks the transaction as failed, if there is one.
    pub fn handle_error(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            transaction.has_failed = true;
        }
    }

    pub fn apply(&mut self, control: &Control) -> Result<Applied> {
        let mut applied = Applied { tag: "", notices: Vec::new(), ending: None };
        applied.tag = match control {
            Control::Begin(modes) => {
                if self.transaction.is_some() {
                    let message = "there is already a transaction in progress";
                    applied.notices.push(Diagnostic::warning(SqlState::ACTIVE_SQL_TRANSACTION, message));
                }
                self.begin();
                applied.notices.extend(self.assign(modes, true)?);
                "BEGIN"
            }
            Control::End { commits, chains } => {
                let commits = *commits && self.status() != TransactionStatus::Error;
                match self.transaction.take() {
                    Some(_) if commits => self.settings.drop_local(),
                    Some(transaction) => self.settings = transaction.settings,
                    None => {
                        let message = "there is no transaction in progress";
                        applied
                            .notices
                            .push(Diagnostic::warning(SqlState::NO_ACTIVE_SQL_TRANSACTION, message));
                    }
                }
                applied.ending = Some(if commits { Ending::Commit } else { Ending::Rollback });
                if *chains {
                    self.begin();
                }
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Control::Savepoint(name) => {
                let settings = self.settings.clone();
                let savepoints = &mut self.open_transaction()?.savepoints;
                if savepoints.len() >= MAX_SAVEPOINTS {
                    refuse!(
                        PROGRAM_LIMIT_EXCEEDED,
                        "a transaction may have {MAX_SAVEPOINTS} savepoints; RELEASE some"
                    );
                }
                savepoints.push((name.clone(), settings));
                "SAVEPOINT"
            }
            Control::Release(name) => {
                let transaction = self.open_transaction()?;
                let index = transaction.find_savepoint(name)?;
                transaction.savepoints.truncate(index);
                "RELEASE"
            }
            Control::RollbackTo(name) => {
                let transaction = self.open_transaction()?;
                let index = transaction.find_savepoint(name)?;
                transaction.savepoints.truncate(index + 1);
                transaction.has_failed = false;
                self.settings = transaction.savepoints[index].1.clone();
                "ROLLBACK"
            }
            Control::Set { assignments, is_local } => {
                applied.notices = self.assign(assignments, *is_local)?;
                "SET"
            }
            Control::Reset(name) => {
                match name {
                    Some(name) => applied.notices.extend(self.settings.set(name, None, false)?),
                    None => self.settings.reset_all(),
                }
                "RESET"
            }
        };
        Ok(applied)
    }

    fn begin(&mut self) {
        let settings = self.settings.clone();
        self.transaction.get_or_insert(Transaction { settings, savepoints: Vec::new(), has_failed: false });
    }

    fn assign(&mut self, assignments: &[Assignment], is_local: bool) -> Result<Vec<Diagnostic>> {
        let mut notices = Vec::new();
        for Assignment { name, value } in assignments {
            notices.extend(self.settings.set(name, value.as_deref(), is_local)?);
        }
        Ok(notices)
    }

    fn open_transaction(&mut self) -> Result<&mut Transaction> {
        match &mut self.transaction {
            Some(transaction) => Ok(transaction),
            None => refuse!(NO_ACTIVE_SQL_TRANSACTION, "savepoints need a transaction; send BEGIN first"),
        }
    }
}

impl Transaction {
    fn find_savepoint(&self, name: &str) -> Result<usize> {
        match self.savepoints.iter().rposition(|(known, _)| known == name) {
            Some(index) => Ok(index),
            None => refuse!(S_E_INVALID_SPECIFICATION, "there is no savepoint \"{name}\""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::{self, Command};
    use super::*;

    /// Applies each statement, and returns the last one's tag.
    fn apply(state: &mut State, sql: &str) -> &'static str {
        let tags = command::parse(sql).unwrap().into_iter().map(|command| match command.unwrap() {
            Command::Control(control) => state.apply(&control).unwrap().tag,
            other => panic!("{other:?} is not a control statement"),
        });
        tags.collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn settings_follow_transactions_and_savepoints() {
        let mut state = State::default();
        for (sql, expected) in [
            ("SET my.x = 1; BEGIN; SET my.x = 2; ROLLBACK", "1"),
            ("BEGIN; SET my.x = 3; SET LOCAL my.x = 4", "4"),
            ("SAVEPOINT a; SET my.x = 5; ROLLBACK TO a", "4"),
            ("COMMIT", "3"),
        ] {
            apply(&mut state, sql);
            assert_eq!(state.settings.get("my.x"), Some(expected), "{sql}");
        }
    }

    #[test]
    fn a_failed_transaction_can_only_roll_back() {
        let mut state = State::default();
        apply(&mut state, "BEGIN; SAVEPOINT a");
        state.handle_error();
        assert_eq!(state.status(), TransactionStatus::Error);
        apply(&mut state, "ROLLBACK TO SAVEPOINT a");
        assert_eq!(state.status(), TransactionStatus::Transaction);
        state.handle_error();
        assert_eq!(apply(&mut state, "COMMIT"), "ROLLBACK");
        assert_eq!(state.status(), TransactionStatus::Idle);
    }
}

//! Why a file cannot be read, and the settings that would let it be read.

/// What comes before each remedy's meaning in [`FileError::cause`]. It has an empty line, which no other part of a
/// cause may have, so that no text from a file is ever taken for a remedy.
const REMEDY_START: &str = "\n\n  # ";
const ADD_LINES: &str = "To settle it, put the lines of one choice at the top of the policy, in place of any that set \
    the same keys. If the policy has a heading such as [csv], that table's keys go under it, without the \"csv.\". \
    If the policy was guessed, first save it as a file for --policy.";
const SAVE_POLICY: &str = "To settle it, save one of these policies as a file, and pass it with --policy.";

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct FileError {
    /// The line at fault, counted from 1, or `None` if the error concerns the whole file.
    pub line: Option<u64>,
    /// What is wrong, and usually how to correct it. It ends with any [remedies](FileError::remedies).
    pub cause: String,
}

/// One way to read a file that could be read in several.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remedy {
    /// What the user asserts by choosing this, on one line.
    pub meaning: String,
    /// Lines of a policy. Each sets one key by its whole name, such as `csv.date_order`, unless this is a whole
    /// policy from [`guess_policy`](super::guess_policy).
    pub toml: String,
}

impl Remedy {
    pub(super) fn new(meaning: impl Into<String>, toml: impl Into<String>) -> Self {
        Self { meaning: meaning.into().replace('\n', " "), toml: toml.into() }
    }
}

impl FileError {
    /// Returns an error that concerns the whole file.
    pub(super) fn whole(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        let lines: Vec<_> = cause.lines().filter(|line| !line.is_empty()).collect();
        Self { line: None, cause: lines.join("\n") }
    }

    /// Returns an error at a line. Line 0 is that of a header which the policy supplies, and is not shown.
    pub(super) fn at(line: u64, cause: impl ToString) -> Self {
        Self { line: (line > 0).then_some(line), ..Self::whole(cause) }
    }

    /// Returns the error with these alternative lines for the policy as its remedies.
    pub(super) fn with_remedies(self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.offering(ADD_LINES, remedies)
    }

    /// Returns the error with these whole policies as its remedies.
    pub(super) fn with_policies(self, policies: Vec<Remedy>) -> Self {
        self.offering(SAVE_POLICY, policies)
    }

    // Programs may build a `FileError` field by field, so it cannot gain a field. The remedies are kept in `cause`,
    // where such programs show them too, and `remedies` reads them back.
    fn offering(self, instruction: &str, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        let mut choices = String::new();
        for Remedy { meaning, toml } in remedies {
            choices.extend([REMEDY_START, &meaning]);
            choices.extend(toml.lines().filter(|line| !line.is_empty()).flat_map(|line| ["\n  ", line]));
        }
        if choices.is_empty() {
            return self;
        }
        Self { line: self.line, cause: format!("{}\n{instruction}{choices}", self.problem()) }
    }

    /// Returns what is wrong, without the remedies.
    pub fn problem(&self) -> &str {
        let before = self.cause.split_once(REMEDY_START).and_then(|(before, _)| before.rsplit_once('\n'));
        before.map_or(&self.cause, |(problem, _instruction)| problem)
    }

    /// Returns the alternative settings, of which any one gets past this error. There are none if only a change to
    /// the file helps.
    pub fn remedies(&self) -> Vec<Remedy> {
        let choices = self.cause.split(REMEDY_START).skip(1).filter_map(|choice| choice.split_once("\n  "));
        choices.map(|(meaning, toml)| Remedy::new(meaning, toml.replace("\n  ", "\n"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_adds_a_remedy_or_breaks_one() {
        let text = "a\n\n  # It is so.\n  csv.totals = \"skip\"\r\n\n\n  # b\n  c\n";
        let plain = FileError::at(2, text);
        assert!(plain.remedies().is_empty() && plain.problem() == plain.cause, "{plain}");
        let offered = [Remedy::new(text, "a = 1\n  # b\nc = 2"), Remedy::new("Other.", "a = 2")];
        let error = plain.clone().with_remedies(offered.clone());
        assert_eq!((error.problem(), error.remedies()), (plain.problem(), offered.into()));
    }
}

//! The patterns of LIKE and ILIKE.

/// A compiled pattern, in which `%` matches any text and `_` any one character.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// The pattern as it was written, for EXPLAIN.
    pub text: String,
    tokens: Vec<PatternToken>,
    ignore_case: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PatternToken {
    Literal(char),
    AnyOne,
    AnyRun,
}

impl Pattern {
    /// Compiles a pattern. Returns `None` if it ends in its escape character.
    pub fn new(text: &str, escape: Option<char>, ignore_case: bool) -> Option<Self> {
        let mut tokens = Vec::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            tokens.push(match character {
                _ if Some(character) == escape => {
                    PatternToken::Literal(fold_case(characters.next()?, ignore_case))
                }
                '%' => PatternToken::AnyRun,
                '_' => PatternToken::AnyOne,
                _ => PatternToken::Literal(fold_case(character, ignore_case)),
            });
        }
        Some(Self { text: text.into(), tokens, ignore_case })
    }

    /// Returns whether the whole text matches. A mismatch backtracks only to the latest `%`, so no pattern
    /// takes exponential time.
    pub fn matches(&self, text: &str) -> bool {
        let mut rest = text.chars();
        let mut tokens = &self.tokens[..];
        let mut retry = None;
        loop {
            if let [PatternToken::AnyRun, after @ ..] = tokens {
                tokens = after;
                retry = Some((rest.clone(), after));
                continue;
            }
            let Some(character) = rest.next() else { return tokens.is_empty() };
            match (tokens, &mut retry) {
                ([PatternToken::AnyOne, after @ ..], _) => tokens = after,
                ([PatternToken::Literal(wanted), after @ ..], _)
                    if *wanted == fold_case(character, self.ignore_case) =>
                {
                    tokens = after;
                }
                (_, Some((from, after))) => {
                    from.next();
                    rest = from.clone();
                    tokens = *after;
                }
                (_, None) => return false,
            }
        }
    }
}

fn fold_case(character: char, ignore_case: bool) -> char {
    if ignore_case { character.to_lowercase().next().unwrap_or(character) } else { character }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_escapes_and_case() {
        let matches = |pattern, text| Pattern::new(pattern, Some('\\'), false).unwrap().matches(text);
        assert!(matches("p%p-_", "pump-pump-é") && matches("%", "") && matches(r"5\%", "5%"));
        assert!(
            !matches("p%p-_", "pump-12") && !matches("_", "") && !matches(r"5\%", "55") && !matches("A", "a")
        );
        assert!(Pattern::new("É%", None, true).unwrap().matches("été"));
        assert_eq!(Pattern::new("a!", Some('!'), false), None);
    }
}

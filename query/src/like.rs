//! The patterns of LIKE and ILIKE.

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub text: String,
    signs: Vec<Sign>,
    ignore_case: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sign {
    Literal(char),
    AnyOne,
    AnyRun,
}

impl Pattern {
    /// Gives nothing if the pattern ends in its escape character.
    pub fn new(text: &str, escape: Option<char>, ignore_case: bool) -> Option<Self> {
        let (mut signs, mut characters) = (Vec::new(), text.chars());
        while let Some(character) = characters.next() {
            signs.push(match character {
                _ if Some(character) == escape => Sign::Literal(fold(characters.next()?, ignore_case)),
                '%' => Sign::AnyRun,
                '_' => Sign::AnyOne,
                _ => Sign::Literal(fold(character, ignore_case)),
            });
        }
        Some(Self { text: text.into(), signs, ignore_case })
    }

    /// Only the latest `%` is ever tried again, so no pattern takes exponential time.
    pub fn matches(&self, text: &str) -> bool {
        let (mut rest, mut signs) = (text.chars(), &self.signs[..]);
        let mut retry = None;
        loop {
            if let [Sign::AnyRun, after @ ..] = signs {
                signs = after;
                retry = Some((rest.clone(), after));
                continue;
            }
            let Some(character) = rest.next() else { return signs.is_empty() };
            match (signs, &mut retry) {
                ([Sign::AnyOne, after @ ..], _) => signs = after,
                ([Sign::Literal(wanted), after @ ..], _) if *wanted == fold(character, self.ignore_case) => {
                    signs = after;
                }
                (_, Some((from, after))) => {
                    from.next();
                    (rest, signs) = (from.clone(), *after);
                }
                (_, None) => return false,
            }
        }
    }
}

fn fold(character: char, ignore_case: bool) -> char {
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

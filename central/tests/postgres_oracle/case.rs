//! A statement in both dialects, and what its text says about its answer.
//!
//! Where the dialects differ, the text has `<<Weir's @@ PostgreSQL's>>`, which may be nested. If they differ altogether,
//! the brackets are left out. A comment `-- width: 2` before a statement requires that, over regular readings that are
//! merged within their tolerances, no cell is wider than that and every row is certain.

use std::path::Path;

const AGGREGATES: [&str; 12] = [
    "avg(",
    "sum(",
    "min(",
    "max(",
    "count(",
    "corr(",
    "stddev",
    "percentile",
    "integral(",
    "increase(",
    "changes(",
    "bool_",
];

pub struct Case {
    pub weir: String,
    pub postgres: String,
    pub max_width: Option<f64>,
}

impl Case {
    pub fn new(text: &str) -> Self {
        let (comments, lines): (Vec<_>, Vec<_>) =
            text.lines().map(str::trim).partition(|line| line.starts_with("--"));
        let width = comments.iter().find_map(|comment| comment.strip_prefix("-- width: "));
        let text = format!("<<{}>>", lines.join(" "));
        Self {
            weir: in_dialect(&text, true),
            postgres: in_dialect(&text, false),
            max_width: width.map(|width| width.parse().unwrap()),
        }
    }

    /// Reads a file in which each statement ends a line with a semicolon.
    pub fn read_all(file: &Path) -> Vec<Self> {
        let text =
            std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        let cases: Vec<_> = lines
            .split_inclusive(|line| line.ends_with(';') && !line.starts_with("--"))
            .map(|lines| Self::new(lines.join("\n").trim_end_matches(';')))
            .filter(|case| !case.weir.is_empty())
            .collect();
        assert!(!cases.is_empty(), "{} has no statements", file.display());
        cases
    }

    /// Returns whether the answer's rows are groups, whose cells do not show that they may be NULL.
    pub fn is_grouped(&self) -> bool {
        let outermost = self.outermost();
        let aggregates =
            !outermost.contains(" OVER ") && AGGREGATES.iter().any(|name| outermost.contains(name));
        !outermost.contains(" UNION ") && (aggregates || outermost.contains(" GROUP BY "))
    }

    /// Returns whether the answer is ordered. The order of a case must leave no two different rows tied.
    pub fn is_ordered(&self) -> bool {
        self.outermost().contains(" ORDER BY ")
    }

    pub fn is_limited(&self) -> bool {
        self.outermost().contains(" LIMIT ")
    }

    /// Returns Weir's statement without what is in the brackets of its subqueries, windows and ordered aggregates.
    fn outermost(&self) -> String {
        let mut kept = String::new();
        let mut depth = 0;
        for (index, character) in self.weir.char_indices() {
            let begins = |word: &&str| self.weir[index + 1..].trim_start().starts_with(*word);
            match character {
                '(' if depth > 0 || ["SELECT", "WITH", "PARTITION", "ORDER"].iter().any(begins) => depth += 1,
                ')' if depth > 0 => depth -= 1,
                _ if depth == 0 => kept.push(character),
                _ => {}
            }
        }
        kept
    }
}

fn in_dialect(text: &str, is_weir: bool) -> String {
    let mut text = text.to_string();
    while let Some(end) = text.find(">>") {
        let start = text[..end].rfind("<<").expect("each >> has its <<");
        let inside = &text[start + 2..end];
        let (weir, postgres) = inside.split_once("@@").unwrap_or((inside, inside));
        let chosen = if is_weir { weir } else { postgres }.trim().to_string();
        text.replace_range(start..end + 2, &chosen);
    }
    text
}

#[test]
fn a_case_has_a_text_for_each_dialect() {
    let case = Case::new("-- width: 2\nSELECT <<a <<b @@ c>> @@ d <<e @@ f>>>> FROM t");
    assert_eq!((&*case.weir, &*case.postgres), ("SELECT a b FROM t", "SELECT d f FROM t"));
    assert_eq!(case.max_width, Some(2.0));
}

#[test]
fn only_the_outermost_query_decides_what_is_required() {
    let traits = |text| {
        let case = Case::new(text);
        [case.is_grouped(), case.is_ordered(), case.is_limited()]
    };
    assert_eq!(traits("SELECT round(avg(x)) FROM t ORDER BY 1 LIMIT 1"), [true; 3]);
    assert_eq!(traits("SELECT * FROM (SELECT avg(x) FROM t GROUP BY k ORDER BY 1 LIMIT 1) a"), [false; 3]);
    assert_eq!(traits("SELECT avg(x) OVER (PARTITION BY k ORDER BY t) FROM t"), [false; 3]);
}

//! The lines of `COPY ... TO STDOUT`, as CSV or in PostgreSQL's text format.

#[derive(Clone, Debug, PartialEq)]
pub struct CopyFormat {
    pub is_csv: bool,
    pub has_header: bool,
    pub delimiter: char,
    /// What stands for NULL.
    pub null: String,
}

impl CopyFormat {
    /// Returns one row with its line end. `None` is NULL.
    pub fn line(&self, fields: &[Option<impl AsRef<str>>]) -> String {
        let mut line = String::new();
        for (index, field) in fields.iter().enumerate() {
            if index > 0 {
                line.push(self.delimiter);
            }
            match field {
                None => line += &self.null,
                Some(text) if self.is_csv => self.push_csv(text.as_ref(), &mut line),
                Some(text) => self.push_escaped(text.as_ref(), &mut line),
            }
        }
        line + "\n"
    }

    fn push_csv(&self, text: &str, line: &mut String) {
        // A line of only `\.` would end the data for a reader.
        if text == self.null || text == "\\." || text.contains([self.delimiter, '"', '\n', '\r']) {
            line.push('"');
            line.push_str(&text.replace('"', "\"\""));
            line.push('"');
        } else {
            line.push_str(text);
        }
    }

    fn push_escaped(&self, text: &str, line: &mut String) {
        for character in text.chars() {
            match character {
                '\n' => line.push_str("\\n"),
                '\r' => line.push_str("\\r"),
                '\t' => line.push_str("\\t"),
                _ if character == '\\' || character == self.delimiter => line.extend(['\\', character]),
                _ => line.push(character),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_within_its_field() {
        let fields = [Some("a,\"b\"\n"), None, Some(""), Some("c\t\\N")];
        let csv = CopyFormat { is_csv: true, has_header: false, delimiter: ',', null: String::new() };
        assert_eq!(csv.line(&fields), "\"a,\"\"b\"\"\n\",,\"\",c\t\\N\n");
        let text = CopyFormat { is_csv: false, delimiter: '\t', null: "\\N".into(), ..csv };
        assert_eq!(text.line(&fields), "a,\"b\"\\n\t\\N\t\tc\\t\\\\N\n");
    }
}

//! Reads the literal of an array, such as `{a,"b c",NULL}`.

/// Returns the elements, with `None` for NULL. Returns `None` unless the text is an array of one dimension.
pub fn parse(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut elements = Vec::new();
    if rest.is_empty() {
        return Some(elements);
    }
    loop {
        let (element, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted_element(quoted).map(|(element, after)| (Some(element), after))?,
            None => {
                let (word, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
                let word = word.trim_end();
                if word.is_empty() || word.contains(['{', '}', '"', '\\']) {
                    return None;
                }
                ((!word.eq_ignore_ascii_case("null")).then(|| word.into()), after)
            }
        };
        elements.push(element);
        if after.is_empty() {
            return Some(elements);
        }
        rest = after.trim_start().strip_prefix(',')?.trim_start();
    }
}

/// Takes the text that follows an opening quote, and returns the element and what follows its closing quote.
fn quoted_element(text: &str) -> Option<(String, &str)> {
    let (mut characters, mut element) = (text.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => return Some((element, characters.as_str())),
            '\\' => element.push(characters.next()?),
            character => element.push(character),
        }
    }
}

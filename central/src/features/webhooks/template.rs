//! Fills a user's Jinja template with an alarm or a result. Each value is escaped to suit the body's content type.

use minijinja::{AutoEscape, Environment, Error, Output, State};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// Ends a template that loops for too long.
const MAX_STEPS: u64 = 1_000_000;
const MAX_BODY_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Escaping {
    /// As inside a JSON string. `tojson` gives a whole value.
    Json,
    Form,
    Markup,
    None,
}

impl Escaping {
    fn of(content_type: &str) -> Self {
        let content_type = content_type.to_ascii_lowercase();
        let kinds =
            [("json", Self::Json), ("urlencoded", Self::Form), ("xml", Self::Markup), ("html", Self::Markup)];
        kinds
            .into_iter()
            .find(|(word, _)| content_type.contains(word))
            .map_or(Self::None, |(_, escaping)| escaping)
    }

    fn write(
        self,
        out: &mut Output<'_>,
        state: &State<'_, '_>,
        value: &minijinja::Value,
    ) -> Result<(), Error> {
        let text = match value.as_str() {
            _ if value.is_undefined() => return Ok(()),
            Some(text) => text.to_owned(),
            None => serde_json::to_string(value).unwrap_or_default(),
        };
        match self {
            _ if value.is_safe() => out.write_str(&text)?,
            Self::None => out.write_str(&text)?,
            Self::Json => {
                let quoted = Value::from(text).to_string();
                out.write_str(&quoted[1..quoted.len() - 1])?;
            }
            Self::Form => write!(out, "{}", utf8_percent_encode(&text, NON_ALPHANUMERIC))?,
            Self::Markup => minijinja::escape_formatter(out, state, &text.into())?,
        }
        Ok(())
    }
}

/// A buffer that fails when it is full.
struct BoundedBody(Vec<u8>);

impl std::io::Write for BoundedBody {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BODY_BYTES {
            return Err(std::io::Error::other(format!("its body is over {MAX_BODY_BYTES} bytes")));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn render(template: &str, content_type: &str, values: &Value) -> Result<String, String> {
    let escaping = Escaping::of(content_type);
    let mut environment = Environment::new();
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_auto_escape_callback(move |_| {
        if escaping == Escaping::Markup { AutoEscape::Html } else { AutoEscape::None }
    });
    environment.set_formatter(move |out, state, value| escaping.write(out, state, value));
    let mut body = BoundedBody(Vec::new());
    let rendered = environment
        .template_from_named_str("template", template)
        .and_then(|template| template.render_captured_to(values, &mut body).map(drop));
    rendered.map_err(|error| format!("the template fails: {error}"))?;
    let body = String::from_utf8_lossy(&body.0).into_owned();
    if escaping == Escaping::Json {
        serde_json::from_str::<Value>(&body)
            .map_err(|error| format!("the template gives no valid JSON: {error}"))?;
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_devices_text_stays_text_in_each_content_type() {
        let values = json!({ "name": "a\"<b>&{{ x }}\n", "raised": true, "map": { "k": "\"" } });
        for (content_type, template, expected) in [
            (
                "application/json",
                r#"["{{ name }}", {{ raised }}, {{ map|tojson }}, "{{ absent }}"]"#,
                r#"["a\"<b>&{{ x }}\n", true, {"k":"\""}, ""]"#,
            ),
            ("application/x-www-form-urlencoded", "m={{ name }}", "m=a%22%3Cb%3E%26%7B%7B%20x%20%7D%7D%0A"),
            ("text/xml", "<m>{{ name }}</m>", "<m>a&quot;&lt;b&gt;&amp;{{ x }}\n</m>"),
            ("text/plain", "{{ name }}", "a\"<b>&{{ x }}\n"),
        ] {
            assert_eq!(render(template, content_type, &values).unwrap(), expected);
        }
    }

    #[test]
    fn a_template_that_is_wrong_or_endless_fails() {
        let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        for (template, cause) in
            [("{{ name", "syntax"), ("{ {{ name }} }", "no valid JSON"), (endless, "fuel")]
        {
            let error = render(template, "application/json", &json!({ "name": "a" })).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Chat templates, rendered with the Jinja settings and helpers that their authors assume.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use minijinja::{Environment, ErrorKind, Value, context};

use crate::Error;

pub(crate) struct Template {
    pub source: String,
    /// `bos_token` and the like, which a template may use.
    pub special: BTreeMap<String, String>,
}

impl Template {
    /// The text of a conversation, up to where the assistant's answer begins.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String, Error> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        jinja.add_function("strftime_now", |format: &str| {
            format_date(format, SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs() / 86_400))
        });
        let messages: Vec<Value> = messages.iter().map(|(role, content)| context! { role, content }).collect();
        let variables = context! {
            messages,
            add_generation_prompt => true,
            tools => (),
            documents => (),
            ..Value::from_serialize(&self.special)
        };
        jinja.render_str(&without_generation_tags(&self.source), variables).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidOperation => Error::Input(format!("the chat template refuses the messages: {cause}")),
            _ => Error::in_file("chat template", cause),
        })
    }
}

/// `{% generation %}` marks the assistant's words for training, and renders its body as it is.
fn without_generation_tags(source: &str) -> String {
    let mut pieces = source.split("{%");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let tag = piece.split("%}").next().unwrap_or_default().trim_matches(['-', '+', ' ']);
        let piece = match tag {
            "generation" => piece.replacen(tag, "if true", 1),
            "endgeneration" => piece.replacen(tag, "endif", 1),
            _ => piece.to_owned(),
        };
        text + "{%" + &piece
    })
}

/// Fills in the date fields of a `strftime` format, for a number of days since 1970.
fn format_date(format: &str, mut days: u64) -> String {
    const MONTHS: [&str; 12] = [
        "January",
        "February",
        "March",
        "April",
        "May",
        "June",
        "July",
        "August",
        "September",
        "October",
        "November",
        "December",
    ];
    let (mut year, mut month) = (1970_u64, 0);
    loop {
        let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let length = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if days < length {
            break;
        }
        (days, year, month) = (days - length, year + (month as u64 + 1) / 12, (month + 1) % 12);
    }
    let fields = [
        ("%Y", year.to_string()),
        ("%m", format!("{:02}", month + 1)),
        ("%d", format!("{:02}", days + 1)),
        ("%B", MONTHS[month].to_owned()),
        ("%b", MONTHS[month][..3].to_owned()),
    ];
    fields.iter().fold(format.to_owned(), |text, (field, value)| text.replace(field, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> Result<String, String> {
        let template = Template { source: source.into(), special: [("bos_token".into(), "<s>".into())].into() };
        template.render(&[("user", " <a> & b ")]).map_err(|error| error.to_string())
    }

    #[test]
    fn templates_see_what_transformers_gives_them() {
        let source = "{{ bos_token }}\n  {% for m in messages %}\n{%- generation %}{{ m.role.upper() + m['content'].strip() }}\
                      {% endgeneration -%}\n{% endfor %}\n{% if add_generation_prompt and tools is none %}!{% endif %}\n";
        assert_eq!(render(source).unwrap(), "<s>\nUSER<a> & b!");
    }

    #[test]
    fn a_template_may_refuse_or_be_broken() {
        assert!(render("{{ raise_exception('roles must alternate') }}").unwrap_err().contains("roles must alternate"));
        assert!(render("{% for %}").unwrap_err().starts_with("the model's chat template cannot be used: syntax error"));
    }

    #[test]
    fn dates_follow_the_calendar() {
        assert_eq!(format_date("%d %b %Y", 0), "01 Jan 1970");
        assert_eq!(format_date("%Y-%m-%d, %B", 19_782), "2024-02-29, February");
    }
}

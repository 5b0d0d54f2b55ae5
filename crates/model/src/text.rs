//! Somebody's text, with nothing left in it that a terminal would act on.

use std::fmt::Write;

/// Control characters, those that reorder or break a line, and the two that XML forbids.
fn is_active(c: char) -> bool {
    let reorders =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
}

/// Spells the active characters out. Doing it twice changes nothing more.
pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Indented JSON and a line break. JSON itself demands escapes only below the blank.
pub fn json_text(value: &impl serde::Serialize) -> String {
    inert_json(serde_json::to_string_pretty(value).expect("all keys are text or numbers") + "\n")
}

/// The same on one line, without its end.
pub fn json_line(value: &serde_json::Value) -> String {
    inert_json(value.to_string())
}

fn inert_json(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut safe = String::new();
    for c in json.chars() {
        if c > '~' && is_active(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn nothing_active_is_left_and_json_loses_nothing(text in r#"(.|[\x00-\x1f\x7f-\x9f\u{2028}-\u{202e}\\"]){0,20}"#) {
            let safe = plain(&text);
            prop_assert!(!safe.contains(is_active));
            prop_assert_eq!(&plain(&safe), &safe);
            let json = json_text(&text);
            prop_assert!(!json.trim_end_matches('\n').contains(is_active));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}

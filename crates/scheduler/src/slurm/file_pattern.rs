//! sbatch's filename patterns, as they come out for a batch script.

/// What Slurm puts for the task of a job that is in no array.
const NO_TASK: u32 = 4_294_967_294;
const MAX_WIDTH: usize = 10;

pub struct Subject<'a> {
    pub job_id: u32,
    /// The array's ID and the task's.
    pub array: Option<(u32, u32)>,
    pub restarts: u32,
    pub name: &'a str,
    pub user: &'a str,
    pub batch_host: &'a str,
}

impl Subject<'_> {
    pub fn expand(&self, pattern: &str) -> String {
        // One backslash anywhere turns all replacement off.
        if pattern.contains('\\') {
            return pattern.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\");
        }
        let (mut name, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let (digits, tail) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
            let width = digits.parse().unwrap_or(0).min(MAX_WIDTH);
            let value = tail.chars().next().and_then(|symbol| self.value(symbol, width));
            name.extend([before, value.as_deref().unwrap_or("%")]);
            rest = if value.is_some() { &tail[1..] } else { after };
        }
        name + rest
    }

    fn value(&self, symbol: char, width: usize) -> Option<String> {
        let padded = |number: u32| format!("{number:0width$}");
        let (array, task) = self.array.unwrap_or((self.job_id, NO_TASK));
        Some(match symbol {
            '%' => "%".to_owned(),
            'A' => padded(array),
            'a' => padded(task),
            'b' => padded(task % 10),
            'J' | 'j' => padded(self.job_id),
            'N' => self.batch_host.split('.').next()?.to_owned(),
            'n' | 't' => padded(0),
            'r' => padded(self.restarts),
            's' => "batch".to_owned(),
            'u' => self.user.to_owned(),
            'x' => self.name.to_owned(),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const JOB: Subject = Subject {
        job_id: 42,
        array: Some((40, 13)),
        restarts: 1,
        name: "é%j",
        user: "alice",
        batch_host: "n1.example",
    };

    #[test]
    fn every_symbol_is_replaced_once() {
        for (pattern, name) in [
            ("%A_%a.%b-%j-%J", "40_13.3-42-42"),
            ("%N.%n.%t.%s.%r", "n1.0.0.batch.1"),
            ("%u/%x", "alice/é%j"),
            ("%4j %3N %99a", "0042 n1 0000000013"),
            ("100%%j %é %7q 5%", "100%j %é %7q 5%"),
            (r"a\%j\\%N", r"a%j\%N"),
        ] {
            assert_eq!(JOB.expand(pattern), name);
        }
        assert_eq!(Subject { array: None, ..JOB }.expand("%A_%a"), "42_4294967294");
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_pattern_is_the_sum_of_its_parts(parts in proptest::collection::vec("[a-zé/._]{1,3}|%[0-9]{0,3}[AajNrsux]|%%", 0..8)) {
            let each: String = parts.iter().map(|part| JOB.expand(part)).collect();
            prop_assert_eq!(JOB.expand(&parts.concat()), each);
        }

        #[test]
        fn any_text_can_be_protected(text in r"(.|[%0-9jx\\]){0,12}") {
            prop_assert!(JOB.expand(&text).len() <= MAX_WIDTH * text.len());
            let protected = if text.contains('\\') { text.replace('\\', r"\\") } else { text.replace('%', "%%") };
            prop_assert_eq!(JOB.expand(&protected), text);
        }
    }
}

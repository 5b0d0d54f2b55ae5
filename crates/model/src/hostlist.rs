//! Slurm's bracketed lists, of hosts (`gpu[01-04,07],login1`) and of files (`/dev/nvidia[3,1]`).
//!
//! Order matters in gres.conf, and paths are no host names, which rules out the crates for this.

use std::ops::RangeInclusive;

/// Far more nodes than any cluster has; a slip such as `n[1-9999999999]` must not fill memory.
const MAX_NAMES: u64 = 1 << 20;
const MAX_BYTES: u64 = 64 << 20;
/// In one name. A torus needs five.
const MAX_BRACKETS: usize = 8;
/// How much of a list an error repeats.
const QUOTED_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot read the list {start:?}{}: {problem}", if *.is_cut { "..." } else { "" })]
pub struct HostlistError {
    start: String,
    is_cut: bool,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Problem {
    #[error("brackets hold numbers and ranges, such as [1-4,7]")]
    NotANumber,
    #[error("a range runs backwards")]
    Backwards,
    #[error("a bracket lacks its partner")]
    Unpaired,
    #[error("a name has more than {MAX_BRACKETS} pairs of brackets")]
    TooManyBrackets,
    #[error("it has more than {MAX_NAMES} names")]
    TooManyNames,
    #[error("its names take more than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// Lists the names, in order. A list that is too long is refused before any name is made.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    Ok(patterns(list)?.iter().flat_map(Pattern::names).collect())
}

/// Whether [`expand`] would give this name, found without making the others.
pub fn contains(list: &str, name: &str) -> Result<bool, HostlistError> {
    Ok(patterns(list)?.iter().any(|pattern| matches(&pattern.brackets, pattern.tail, name)))
}

fn patterns(list: &str) -> Result<Vec<Pattern<'_>>, HostlistError> {
    let refusal = |problem| {
        let start: String = list.chars().take(QUOTED_CHARS).collect();
        HostlistError { is_cut: start != list, start, problem }
    };
    let mut is_in_brackets = false;
    let texts = list.split(|c: char| {
        is_in_brackets = c == '[' || (is_in_brackets && c != ']');
        (c == ',' || c.is_whitespace()) && !is_in_brackets
    });
    let (mut patterns, mut names, mut bytes) = (Vec::new(), 0u64, 0u64);
    for text in texts.filter(|text| !text.is_empty()) {
        let pattern = Pattern::parse(text).map_err(refusal)?;
        names = names.saturating_add(pattern.count());
        bytes = bytes.saturating_add(pattern.count().saturating_mul(pattern.longest_name() as u64));
        if names > MAX_NAMES {
            return Err(refusal(Problem::TooManyNames));
        }
        if bytes > MAX_BYTES {
            return Err(refusal(Problem::TooLarge));
        }
        patterns.push(pattern);
    }
    Ok(patterns)
}

/// `r[1-2]n[01-16].ib`
struct Pattern<'a> {
    brackets: Vec<Bracket<'a>>,
    tail: &'a str,
}

/// `n[01-16,20]`
struct Bracket<'a> {
    before: &'a str,
    ranges: Vec<Range>,
}

struct Range {
    numbers: RangeInclusive<u64>,
    /// Shorter numbers are padded with zeros.
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Result<Self, Problem> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let number = |digits: &str| {
            let number = digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
            number.ok_or(Problem::NotANumber)
        };
        let numbers = number(first)?..=number(last)?;
        if numbers.is_empty() { Err(Problem::Backwards) } else { Ok(Self { numbers, width: first.len() }) }
    }

    fn spell(&self, number: u64) -> String {
        let digits = number.to_string();
        "0".repeat(self.width.saturating_sub(digits.len())) + &digits
    }

    fn holds(&self, digits: &str) -> bool {
        digits.parse().is_ok_and(|number| self.numbers.contains(&number) && self.spell(number) == digits)
    }
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> Result<Self, Problem> {
        let (mut brackets, mut tail) = (Vec::new(), text);
        while let Some((before, after)) = tail.split_once('[') {
            let (ranges, after) =
                after.split_once(']').filter(|_| !before.contains(']')).ok_or(Problem::Unpaired)?;
            if brackets.len() == MAX_BRACKETS {
                return Err(Problem::TooManyBrackets);
            }
            let ranges =
                ranges.split(',').map(|range| Range::parse(range.trim())).collect::<Result<_, _>>()?;
            brackets.push(Bracket { before, ranges });
            tail = after;
        }
        if tail.contains(']') { Err(Problem::Unpaired) } else { Ok(Self { brackets, tail }) }
    }

    fn count(&self) -> u64 {
        let length = |range: &Range| (range.numbers.end() - range.numbers.start()).saturating_add(1);
        let choices = |bracket: &Bracket| bracket.ranges.iter().map(length).fold(0, u64::saturating_add);
        self.brackets.iter().map(choices).fold(1, u64::saturating_mul)
    }

    fn longest_name(&self) -> usize {
        let longest = |Bracket { before, ranges }: &Bracket| {
            before.len()
                + ranges.iter().map(|range| range.spell(*range.numbers.end()).len()).max().unwrap_or(0)
        };
        self.brackets.iter().map(longest).sum::<usize>() + self.tail.len()
    }

    fn names(&self) -> Vec<String> {
        let mut names = vec![String::new()];
        for Bracket { before, ranges } in &self.brackets {
            let numbers = || ranges.iter().flat_map(|range| range.numbers.clone().map(|n| range.spell(n)));
            names =
                names.iter().flat_map(|name| numbers().map(move |n| format!("{name}{before}{n}"))).collect();
        }
        names.into_iter().map(|name| name + self.tail).collect()
    }
}

fn matches(brackets: &[Bracket], tail: &str, name: &str) -> bool {
    let Some((Bracket { before, ranges }, later)) = brackets.split_first() else {
        return name == tail;
    };
    let rest = name.strip_prefix(before).unwrap_or_default();
    (1..=rest.bytes().take_while(u8::is_ascii_digit).count()).any(|length| {
        ranges.iter().any(|range| range.holds(&rest[..length])) && matches(later, tail, &rest[length..])
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn order_padding_and_several_brackets_are_kept() {
        let expanded = |list| expand(list).unwrap().join(" ");
        assert_eq!(expanded("/dev/nvidia[3,1-2]"), "/dev/nvidia3 /dev/nvidia1 /dev/nvidia2");
        assert_eq!(expanded("g[09-10].x,login_1\tlogin_2"), "g09.x g10.x login_1 login_2");
        assert_eq!(expanded("r[1-2]n[9-10]"), "r1n9 r1n10 r2n9 r2n10");
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (list, cause) in [
            ("n[1-", "partner"),
            ("n1]", "partner"),
            ("n]x[1]", "partner"),
            ("n[2-1]", "backwards"),
            ("n[a]", "numbers"),
            ("n[+1]", "numbers"),
            ("n[]", "numbers"),
            ("n[0-18446744073709551615]", "more than 1048576 names"),
            ("r[1-2000]n[1-2000]", "more than 1048576 names"),
            ("n[1-1048576],m", "more than 1048576 names"),
            (&format!("{}[1-100000]", "n".repeat(1000)), "64 MiB"),
            (&"n[1]".repeat(9), "8 pairs"),
        ] {
            let error = expand(list).unwrap_err().to_string();
            assert!(error.contains(cause) && error.len() < 200, "{error}");
        }
        assert_eq!(contains("n[1-1048576]", "n1048576"), Ok(true));
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn ranges_give_what_their_members_do(ranges in proptest::collection::vec((0..200usize, 0..5usize), 1..5)) {
            let short: Vec<_> = ranges.iter().map(|(from, more)| format!("{from:03}-{:03}", from + more)).collect();
            let members = ranges.iter().flat_map(|(from, more)| *from..=from + more);
            let long: Vec<_> = members.map(|number| format!("n{number:03}")).collect();
            prop_assert_eq!(&expand(&format!("n[{}]", short.join(","))).unwrap(), &long);
            prop_assert_eq!(expand(&long.join(",")).unwrap(), long);
        }

        #[test]
        fn a_list_contains_just_what_it_expands_to(
            list in r"(n|é|1|,|\[|\[0?[0-2]-1?[2-4](,7)?\]){1,5}",
            others in proptest::collection::vec("[né0-4]{1,4}", 20),
        ) {
            let names = expand(&list);
            for name in names.iter().flatten().take(50).chain(&others) {
                prop_assert_eq!(contains(&list, name), names.clone().map(|names| names.contains(name)));
            }
        }
    }
}

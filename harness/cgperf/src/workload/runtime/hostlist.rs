//! Slurm's lists of nodes, such as `gpu[01-04,07],login1`.

/// A job can write its own list, so none is believed beyond this.
const MOST_NODES: usize = 100_000;
const LONGEST_NAME: usize = 255;

/// `None` if it is malformed or too long.
pub(crate) fn expand(list: &str) -> Option<Vec<String>> {
    let (mut nodes, mut is_in_brackets) = (Vec::new(), false);
    let ends_pattern = |c: char| {
        is_in_brackets = (is_in_brackets || c == '[') && c != ']';
        c == ',' && !is_in_brackets
    };
    for pattern in list.split(ends_pattern) {
        nodes.extend(expand_pattern(pattern, MOST_NODES - nodes.len())?);
    }
    Some(nodes)
}

fn expand_pattern(pattern: &str, most: usize) -> Option<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((text, after)) = rest.split_once('[') {
        let ranges;
        (ranges, rest) = after.split_once(']')?;
        let numbers = numbers(ranges, most / names.len()).filter(|_| names[0].len() + text.len() < LONGEST_NAME)?;
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}"))).collect();
    }
    let is_sound = !pattern.is_empty() && most > 0 && rest.len() < LONGEST_NAME;
    is_sound.then(|| names.into_iter().map(|name| name + rest).collect())
}

/// A range keeps the width of its first number.
fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last): (_, u32, u32) = (first.len().min(10), first.parse().ok()?, last.parse().ok()?);
        if numbers.len() + last.checked_sub(first)? as usize >= most {
            return None;
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_scontrol_shows_them() {
        assert_eq!(expand("gpu[08-10,7],login").unwrap(), ["gpu08", "gpu09", "gpu10", "gpu7", "login"]);
        assert_eq!(expand("r[1-2]n[0-1]x").unwrap(), ["r1n0x", "r1n1x", "r2n0x", "r2n1x"]);
        for list in ["", "n[", "n[]", "n[2-1]", "a,,b", "n[0-4000000000]", "a[0-999]b[0-999]"] {
            assert_eq!(expand(list), None, "{list}");
        }
    }
}

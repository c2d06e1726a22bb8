//! Numbers as programs print them.

/// How to read the comma in `1,234`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comma {
    Groups,
    Separates,
}

/// The length of the number that starts `text`, or 0.
pub(crate) fn length(text: &str, comma: Comma) -> usize {
    let bytes = text.as_bytes();
    let digits = |from: usize| bytes.iter().skip(from).take_while(|b| b.is_ascii_digit()).count();
    let mut end = usize::from(text.starts_with('-'));
    if digits(end) == 0 {
        return 0;
    }
    end += digits(end);
    while comma == Comma::Groups && bytes.get(end) == Some(&b',') && digits(end + 1) == 3 {
        end += 4;
    }
    if bytes.get(end) == Some(&b'.') && digits(end + 1) > 0 {
        end += 1 + digits(end + 1);
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let exponent = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if digits(exponent) > 0 {
            end = exponent + digits(exponent);
        }
    }
    end
}

/// The number that starts `text`, and the rest.
pub(crate) fn split(text: &str) -> Option<(f64, &str)> {
    let (number, rest) = text.split_at(length(text, Comma::Groups));
    Some((number.replace(',', "").parse().ok()?, rest))
}

/// A word that is one number, perhaps with a unit, as in `12.5%`.
pub(crate) fn quantity(word: &str) -> Option<f64> {
    let (value, unit) = split(word.trim_matches(['"', '(', ')']))?;
    unit.chars().all(|c| c.is_alphabetic() || "%/".contains(c)).then_some(value)
}

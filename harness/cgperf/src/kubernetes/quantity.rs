//! Kubernetes quantities, such as `1536Mi` and `500m`.

const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

/// The canonical form of a size: the largest binary unit that leaves no fraction.
pub(crate) fn binary(bytes: u64) -> String {
    if bytes < 1024 { decimal(bytes) } else { canonical(bytes, 1024, BINARY) }
}

/// The canonical form of a count.
pub(crate) fn decimal(count: u64) -> String {
    canonical(count, 1000, DECIMAL)
}

fn canonical(mut number: u64, base: u64, suffixes: [&str; 7]) -> String {
    let mut unit = 0;
    while number > 0 && number.is_multiple_of(base) {
        (number, unit) = (number / base, unit + 1);
    }
    format!("{number}{}", suffixes[unit])
}

/// Parses a quantity that is not negative and at most 2^64, into thousandths, rounded up as Kubernetes does.
pub(crate) fn parse_millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let place = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|at| at as i32);
    let (twos, tens) = match (place(&BINARY), place(&DECIMAL), place(&["m", "u", "n"])) {
        (Some(unit), ..) => (10 * unit, 0),
        (_, Some(unit), _) => (0, 3 * unit),
        (.., Some(unit)) => (0, -3 * (unit + 1)),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
    };
    let tens = (tens + 3).checked_sub(fraction.len().try_into().ok()?)?;
    let (scaled, power) = (digits.checked_mul(1 << twos)?, 10u128.checked_pow(tens.unsigned_abs())?);
    let millis = if tens >= 0 { scaled.checked_mul(power)? } else { scaled.div_ceil(power) };
    (millis <= 1000 << 64).then_some(millis)
}

/// Parses a size as people write it outside Kubernetes, where `8G`, `8GB`, `8GiB` and `8Gi` are all binary.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let unit = unit.to_ascii_uppercase();
    let letter = unit.strip_suffix('B').unwrap_or(&unit);
    let letter = letter.strip_suffix('I').unwrap_or(letter);
    let suffix = if unit == "B" { String::new() } else { format!("{letter}i") };
    parse_millis(&format!("{}{suffix}", number.trim()))?.div_ceil(1000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_forms() {
        let sizes = [0, 1000, 1024, 65_536, 3 << 29, 128_786_104_320, 1025, 1_000_000];
        assert_eq!(sizes.map(binary), ["0", "1k", "1Ki", "64Ki", "1536Mi", "122820Mi", "1025", "1000000"]);
        assert_eq!([4, 2000].map(decimal), ["4", "2k"]);
    }

    #[test]
    fn sizes_outside_kubernetes_are_binary_however_they_are_spelt() {
        for text in ["8Gi", "8G", "8g", "8GB", "8GiB", "8 GiB", "8192M", "8388608kB", "8589934592B"] {
            assert_eq!(parse_size(text), Some(8 << 30), "{text}");
        }
        for text in ["8", "G", "8X", "8iB", "-8G", "8Gi.yaml", "1e3"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn every_notation_is_read() {
        for (text, millis) in [
            ("2", 2000),
            ("500m", 500),
            ("1.5Ki", 1_536_000),
            ("1e3", 1_000_000),
            ("1G", 1_000_000_000_000),
            (".5", 500),
            ("1n", 1),
        ] {
            assert_eq!(parse_millis(text), Some(millis), "{text}");
        }
        for text in ["", "-1", "1GB", "1.2.3", "Gi", "1 Gi", "1e99"] {
            assert_eq!(parse_millis(text), None, "{text}");
        }
    }
}

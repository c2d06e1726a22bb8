//! Symbols that come as text: the kernel's, and those of a JIT compiler's map.

use std::fs::File;
use std::io::{self, Read};

use super::protocol::{Contents, Symbol, name_at};

const MAX_BYTES: u64 = 128 << 20;
/// The kernel's list has no sizes, and after its last function comes code that it does not name.
const LARGEST_KERNEL_FUNCTION: u64 = 256 << 10;

/// Only whole lines, since the last may be half written.
fn lines(file: File, mut each: impl FnMut([&[u8]; 3])) -> io::Result<()> {
    let mut text = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut text)?;
    for line in text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
        if let (Some(first), Some(second), Some(rest)) = (fields.next(), fields.next(), fields.next()) {
            each([first, second, rest]);
        }
    }
    Ok(())
}

fn hexadecimal(field: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(field).ok()?.trim_start_matches("0x"), 16).ok()
}

fn add(contents: &mut Contents, address: u64, size: u64, name: &[u8]) {
    contents.symbols.push(Symbol { address, size, name: contents.names.len() as u64 });
    contents.names.extend(name);
    contents.names.push(0);
}

/// Each line is `ADDRESS TYPE NAME`, and then perhaps a tab and a module.
pub(super) fn kernel() -> io::Result<Contents> {
    let mut contents = Contents::default();
    lines(File::open("/proc/kallsyms")?, |[address, kind, rest]| {
        if let (Some(address @ 1..), b"t" | b"T" | b"w" | b"W") = (hexadecimal(address), kind) {
            let name = rest.split(|&byte| byte == b'\t').next().unwrap_or(rest);
            add(&mut contents, address, LARGEST_KERNEL_FUNCTION, name);
        }
    })?;
    if contents.symbols.is_empty() {
        return Err(io::Error::other("kernel.kptr_restrict hides its addresses"));
    }
    contents.symbols.sort_by_key(|symbol| symbol.address);
    Ok(contents)
}

/// Each line is `START SIZE NAME`. The map does not say when, so code whose place was used again gets no name.
pub(super) fn jit(file: File) -> io::Result<Contents> {
    let mut contents = Contents::default();
    lines(file, |[address, size, name]| {
        if let Some((address, size @ 1..)) = hexadecimal(address).zip(hexadecimal(size)) {
            add(&mut contents, address, size, name.trim_ascii());
        }
    })?;
    let Contents { symbols, names, .. } = &mut contents;
    let key = |symbol: &Symbol| (symbol.address, symbol.size, name_at(names, symbol.name));
    symbols.sort_by(|a, b| key(a).cmp(&key(b)));
    symbols.dedup_by(|a, b| key(a) == key(b));
    let (all, mut covered_to) = (std::mem::take(symbols), 0);
    for (place, symbol) in all.iter().enumerate() {
        let end = symbol.address.saturating_add(symbol.size);
        if covered_to <= symbol.address && all.get(place + 1).is_none_or(|next| end <= next.address) {
            symbols.push(*symbol);
        }
        covered_to = covered_to.max(end);
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;
    use crate::symbols::binary::Binary;

    #[test]
    fn a_jit_map_names_only_what_it_leaves_no_doubt_about() {
        let mut file = tempfile::tempfile().unwrap();
        let lines = "0x10 0x10 py::f:a b.py\r\n10 10 py::f:a b.py\njunk\n40 20 old\n50 8 new\n60 8 next\n80 8 cut o";
        file.write_all(lines.as_bytes()).and_then(|()| file.rewind()).unwrap();
        let binary = Binary::new(jit(file).unwrap());
        let names = [0x1f, 0x20, 0x40, 0x50, 0x60, 0x80].map(|address| binary.symbol(address));
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("py::f:a b.py"), None, None, None, Some("next"), None]
        );
    }
}

//! Reads the few parts of an ELF file, and of its separate debug file, that a profile needs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{Endianness, Object, ObjectSection, ReadCache, elf};

use super::locate::{Held, View};
use super::protocol::{Contents, Request, Section, Segment, Symbol, name_at};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// What it takes to find an address's line.
const LINE_SECTIONS: [&str; 9] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];
/// A file with more of those has no lines, and any larger section is taken for damage.
const MAX_BYTES: u64 = 512 << 20;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

fn damaged(error: object::Error) -> io::Error {
    io::Error::other(format!("it is damaged, or no 64-bit ELF file ({error})"))
}

/// Also returns the separate debug file, if there is one.
pub(super) fn read(file: &Held, request: &Request) -> io::Result<(Contents, Option<Held>)> {
    let cache = ReadCache::new(file.open()?);
    let elf = Elf::parse(&cache).map_err(damaged)?;
    let wanted = &request.identity.build_id;
    if !wanted.is_empty() && build_id(&elf) != Some(wanted) {
        return Err(io::Error::other("another file has taken its place"));
    }
    let endian = elf.endian();
    let code = elf.elf_program_headers().iter();
    let code = code.filter(|header| header.p_type(endian) == elf::PT_LOAD && header.p_flags(endian) & elf::PF_X != 0);
    let segments = code.map(|header| Segment {
        offset: header.p_offset(endian),
        address: header.p_vaddr(endian),
        size: header.p_filesz(endian),
    });
    let section = |name| {
        let section = elf.section_by_name(name).filter(|section| section.size() <= MAX_BYTES)?;
        Some(Section { address: section.address(), data: section.data().ok()?.to_vec() })
    };
    let mut contents = Contents {
        segments: segments.collect(),
        eh_frame: section(".eh_frame"),
        eh_frame_hdr: section(".eh_frame_hdr"),
        ..Contents::default()
    };
    if contents.segments.is_empty() {
        return Err(io::Error::other("it is damaged, and has no code"));
    }
    add_symbols(&elf, &mut contents);
    let debug_file = if contents.has_lines { None } else { add_debug_file(&elf, request, &mut contents) };
    keep_one_name_each(&mut contents);
    Ok((contents, debug_file))
}

fn build_id<'a>(elf: &Elf<'a>) -> Option<&'a [u8]> {
    elf.build_id().ok()?.filter(|id| !id.is_empty())
}

/// A symbol without a size is left out, since the code after it may be anything's.
fn add_symbols(elf: &Elf<'_>, contents: &mut Contents) {
    contents.has_lines |= elf.section_by_name(".debug_line").is_some();
    let (endian, full) = (elf.endian(), elf.elf_symbol_table());
    let table = if full.is_empty() { elf.elf_dynamic_symbol_table() } else { full };
    let strings = elf.section_by_index(table.string_section()).ok().filter(|section| section.size() <= MAX_BYTES);
    let Some(names) = strings.and_then(|section| section.data().ok()) else { return };
    let first_name = contents.names.len() as u64;
    contents.names.extend(names);
    contents.names.push(0);
    for symbol in table.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(endian)) {
        let (address, size, name) = (symbol.st_value(endian), symbol.st_size(endian), symbol.st_name(endian));
        if size > 0 && names.get(name as usize).is_some_and(|&first| first != 0) {
            contents.symbols.push(Symbol { address, size, name: first_name + u64::from(name) });
        }
    }
}

/// Of several names for one function, `malloc` is better known than `__libc_malloc`.
fn keep_one_name_each(Contents { symbols, names, .. }: &mut Contents) {
    let obscurity = |symbol: &Symbol| {
        let name = name_at(names, symbol.name);
        (name.iter().take_while(|&&byte| byte == b'_').count(), name.len(), name)
    };
    symbols.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| obscurity(a).cmp(&obscurity(b))));
    symbols.dedup_by_key(|symbol| symbol.address);
}

/// Looks where GDB does, inside the container. A debug file counts only with the same build id, or without one the right checksum.
fn add_debug_file(elf: &Elf<'_>, request: &Request, contents: &mut Contents) -> Option<Held> {
    let (id, link) = (build_id(elf), elf.gnu_debuglink().ok().flatten());
    let mut paths = Vec::<PathBuf>::new();
    if let Some([first, rest @ ..]) = id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.push(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug").into());
    }
    let own_path = Path::new(OsStr::from_bytes(&request.identity.path));
    if let Some(((name, _), directory)) = link.zip(own_path.parent()) {
        let mirrored = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
        paths.extend(
            [directory.to_owned(), directory.join(".debug"), mirrored].map(|it| it.join(OsStr::from_bytes(name))),
        );
    }
    let view = request.pids.iter().find_map(|&pid| View::of(pid))?;
    paths.iter().filter(|path| *path != own_path).filter_map(|path| view.find(path)).find(|file| {
        let Ok(cache) = file.open().map(ReadCache::new) else { return false };
        let is_its = |debug: &Elf<'_>| match id {
            Some(_) => build_id(debug) == id,
            None => checksum(file).ok() == link.map(|(_, checksum)| checksum),
        };
        Elf::parse(&cache).ok().filter(is_its).map(|debug| add_symbols(&debug, contents)).is_some()
    })
}

fn checksum(file: &Held) -> io::Result<u32> {
    let mut reader = flate2::CrcReader::new(file.open()?.take(MAX_BYTES));
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}

pub(super) fn debug_sections(file: &Held) -> io::Result<HashMap<String, Vec<u8>>> {
    let cache = ReadCache::new(file.open()?);
    let elf = Elf::parse(&cache).map_err(damaged)?;
    let sections: Vec<_> = LINE_SECTIONS.iter().filter_map(|&name| Some((name, elf.section_by_name(name)?))).collect();
    let sizes = sections.iter().filter_map(|(_, section)| section.compressed_file_range().ok());
    if sizes.map(|range| range.uncompressed_size).fold(0, u64::saturating_add) > MAX_BYTES {
        return Ok(HashMap::new());
    }
    let data =
        sections.iter().map(|(name, section)| Ok(((*name).to_owned(), section.uncompressed_data()?.into_owned())));
    data.collect::<Result<_, _>>().map_err(damaged)
}

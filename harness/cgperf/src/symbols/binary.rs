//! One file's code: its functions, their lines, and how to get from a frame to its caller.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use addr2line::gimli::{self, BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, UnwindSection};
use framehop::{ExplicitModuleSectionInfo, MayAllocateDuringUnwind, Module, Unwinder as _};

use super::protocol::{Contents, Section, Segment, Symbol, name_at};

#[cfg(target_arch = "aarch64")]
pub(crate) type Unwinder = framehop::aarch64::UnwinderAarch64<Arc<[u8]>, MayAllocateDuringUnwind>;
/// On other architectures than x86-64, samples have no registers, and it is never asked.
#[cfg(not(target_arch = "aarch64"))]
pub(crate) type Unwinder = framehop::x86_64::UnwinderX86_64<Arc<[u8]>, MayAllocateDuringUnwind>;

/// Its methods take offsets in the file, which are the same in every process that maps it.
pub(crate) struct Binary {
    segments: Vec<Segment>,
    symbols: Vec<Symbol>,
    names: Vec<u8>,
    /// `.eh_frame` and its index, each with its address.
    call_frames: Option<[(u64, Arc<[u8]>); 2]>,
    /// It knows the code at the file's own addresses.
    pub unwinder: Unwinder,
    has_lines: bool,
    debug_sections: HashMap<String, Vec<u8>>,
}

impl Binary {
    pub(super) fn new(contents: Contents) -> Self {
        let Contents { segments, symbols, names, eh_frame, eh_frame_hdr, has_lines } = contents;
        let shared = |section: Option<Section>| section.map(|it| (it.address, Arc::<[u8]>::from(it.data)));
        let (frames, index) = (shared(eh_frame), shared(eh_frame_hdr));
        let range = |(address, data): &(u64, Arc<[u8]>)| *address..address.saturating_add(data.len() as u64);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: frames.as_ref().map(range),
            eh_frame: frames.as_ref().map(|(_, data)| data.clone()),
            eh_frame_hdr_svma: index.as_ref().map(range),
            eh_frame_hdr: index.as_ref().map(|(_, data)| data.clone()),
            ..Default::default()
        };
        let mut unwinder = Unwinder::new();
        unwinder.add_module(Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
        let call_frames = frames.zip(index).map(Into::into);
        Self { segments, symbols, names, call_frames, unwinder, has_lines, debug_sections: HashMap::new() }
    }

    pub(super) fn offers_lines(&self) -> bool {
        self.has_lines
    }

    pub(super) fn add_lines(&mut self, debug_sections: HashMap<String, Vec<u8>>) {
        self.debug_sections = debug_sections;
    }

    /// The address that the file's own tables use.
    pub(crate) fn address_of(&self, offset: u64) -> Option<u64> {
        if self.segments.is_empty() {
            return Some(offset);
        }
        let segment = self.segments.iter().find(|segment| offset.wrapping_sub(segment.offset) < segment.size)?;
        segment.address.checked_add(offset - segment.offset)
    }

    fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address)];
        before.last().filter(|symbol| address - symbol.address < symbol.size)
    }

    pub(super) fn symbol(&self, offset: u64) -> Option<Cow<'_, str>> {
        Some(String::from_utf8_lossy(name_at(&self.names, self.symbol_at(self.address_of(offset)?)?.name)))
    }

    /// Stripping leaves the call frame information, which still tells where each function starts.
    pub(super) fn function_start(&self, offset: u64) -> Option<u64> {
        let address = self.address_of(offset)?;
        let start = self.symbol_at(address).map(|symbol| symbol.address).or_else(|| self.described_start(address))?;
        offset.checked_sub(address.checked_sub(start)?)
    }

    /// The start of the function whose call frame information covers `address`.
    pub(crate) fn described_start(&self, address: u64) -> Option<u64> {
        let [(frames_address, frames), (index_address, index)] = self.call_frames.as_ref()?;
        let bases = BaseAddresses::default().set_eh_frame(*frames_address).set_eh_frame_hdr(*index_address);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, size_of::<u64>() as u8).ok()?;
        let frames = EhFrame::new(frames, NativeEndian);
        Some(index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?.initial_address())
    }

    /// The source file and line of each offset. For inlined code, they are where that code was written.
    pub(crate) fn lines(&self, offsets: &[u64]) -> Vec<Option<(String, u32)>> {
        let section = |id: gimli::SectionId| {
            let data = self.debug_sections.get(id.name()).map_or(&[][..], Vec::as_slice);
            Ok::<_, gimli::Error>(EndianSlice::new(data, NativeEndian))
        };
        let context = gimli::Dwarf::load(section).and_then(addr2line::Context::from_dwarf).ok();
        let line = |&offset: &u64| {
            let found = context.as_ref()?.find_location(self.address_of(offset)?).ok()??;
            Some((found.file?.to_owned(), found.line?))
        };
        offsets.iter().map(line).collect()
    }
}

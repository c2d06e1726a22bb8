//! Finds a sample's callers from its copy of the stack, by each file's call frame information or else by frame pointers.

use framehop::{FrameAddress, Unwinder as _};

use super::processes::{Process, mapper};
use super::records::Sample;
use crate::symbols::binary::Unwinder;
use crate::symbols::{FileId, Files, Identity, Kind, Location};

const DEEPEST_STACK: usize = 512;

/// A sample with the process as it was at that time.
pub(super) struct Taken {
    pub sample: Box<Sample>,
    pub pid: u32,
    pub tid: u32,
    pub process: Process,
}

/// A file that the sample needs is being read.
pub(super) struct NotYet;

pub(super) struct Stacks {
    cache: <Unwinder as framehop::Unwinder>::Cache,
    by_frame_pointers: Unwinder,
    kernel: FileId,
    unmapped: Location,
    /// Stands for the rest of a stack that could not be followed to its start.
    pub unknown_callers: Location,
}

impl Stacks {
    pub(super) fn new(files: &mut Files) -> Self {
        let mut add = |kind, name: &str| Location { file: files.add(Identity::of(kind, name), || None), offset: 0 };
        Self {
            cache: Default::default(),
            by_frame_pointers: Unwinder::new(),
            kernel: add(Kind::Kernel, "[kernel]").file,
            unmapped: add(Kind::Nameless, "[unknown]"),
            unknown_callers: add(Kind::Nameless, "[unknown callers]"),
        }
    }

    /// The sampled instruction, and then the call that led to each frame. Unless `may_wait`, it does without files that are being read.
    pub(super) fn unwind(&mut self, taken: &Taken, files: &mut Files, may_wait: bool) -> Result<Vec<Location>, NotYet> {
        let Taken { sample, tid, process, .. } = taken;
        let locate = |address, files: &mut Files| match process.space.find(address) {
            Some((location, it))
                if files.read(location.file, *tid, || mapper(*tid, &process.ancestors, it.start, it.end))
                    && may_wait =>
            {
                Err(NotYet)
            }
            found => Ok(found.map(|(location, _)| location)),
        };
        let mut frames = Vec::new();
        if sample.is_in_kernel {
            if files.read(self.kernel, *tid, || mapper(*tid, &[], 0, 0)) && may_wait {
                return Err(NotYet);
            }
            let calls = sample.kernel_callers.iter().map(|return_address| return_address.wrapping_sub(1));
            frames
                .extend([sample.address].into_iter().chain(calls).map(|offset| Location { file: self.kernel, offset }));
        } else {
            frames.push(locate(sample.address, files)?.unwrap_or(self.unmapped));
        }
        let Some((mut address, mut registers)) = sample.registers else {
            frames.extend((!sample.is_in_kernel && !sample.is_instructions).then_some(self.unknown_callers));
            return Ok(frames);
        };
        let stack_start = registers.sp();
        let mut read_stack = |address: u64| {
            let word = sample.stack.get(address.checked_sub(stack_start).ok_or(())? as usize..);
            word.and_then(<[u8]>::first_chunk).copied().map(u64::from_ne_bytes).ok_or(())
        };
        for depth in 0..DEEPEST_STACK {
            // A call may be a function's last instruction, so the return address is not always inside it.
            let Some(location) = locate(if depth == 0 { address } else { address - 1 }, files)? else { break };
            if depth > 0 || sample.is_in_kernel {
                frames.push(location);
            }
            let binary = files.binary(location.file).filter(|_| files.kind(location.file) == Kind::Elf);
            let described = binary.and_then(|it| Some((it, it.address_of(location.offset)?)));
            let (unwinder, own_address) =
                described.map_or((&self.by_frame_pointers, 0), |(it, own)| (&it.unwinder, own));
            let frame = match FrameAddress::from_return_address(own_address.saturating_add(1)) {
                Some(caller) if depth > 0 => caller,
                _ => FrameAddress::from_instruction_pointer(own_address),
            };
            match unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read_stack) {
                Ok(Some(return_address @ 1..)) => address = return_address,
                // A frame pointer of 0 proves nothing in code that may not keep one.
                Ok(None) if described.is_some_and(|(it, own)| it.described_start(own).is_some()) => return Ok(frames),
                _ => break,
            }
        }
        frames.push(self.unknown_callers);
        Ok(frames)
    }
}

//! The registers that unwinding starts from, on each architecture. The kernel gives them in the order of their bits.

pub(super) use native::*;

pub(super) type Registers = <crate::symbols::binary::Unwinder as framehop::Unwinder>::UnwindRegs;

#[cfg(target_arch = "x86_64")]
mod native {
    use framehop::x86_64::UnwindRegsX86_64;

    /// BP, SP and IP.
    pub(in crate::profile) const MASK: u64 = 0b111 << 6;

    /// The program counter, and the rest.
    pub(in crate::profile) fn unpack(values: &[u64]) -> Option<(u64, UnwindRegsX86_64)> {
        let &[bp, sp, ip] = values else { return None };
        Some((ip, UnwindRegsX86_64::new(ip, sp, bp)))
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64};

    /// X29, LR, SP and PC.
    pub(in crate::profile) const MASK: u64 = 0b1111 << 29;
    /// Above the bits of an address, a return address may hold a signature.
    const ADDRESS_BITS: PtrAuthMask = PtrAuthMask(u64::MAX >> 16);

    /// The program counter, and the rest.
    pub(in crate::profile) fn unpack(values: &[u64]) -> Option<(u64, UnwindRegsAarch64)> {
        let &[fp, lr, sp, pc] = values else { return None };
        Some((pc, UnwindRegsAarch64::new_with_ptr_auth_mask(ADDRESS_BITS, lr, sp, fp)))
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod native {
    pub(in crate::profile) const MASK: u64 = 0;

    pub(in crate::profile) fn unpack(_: &[u64]) -> Option<(u64, super::Registers)> {
        None
    }
}

//! A function's name as its source has it, without parameters.

use cpp_demangle::{DemangleOptions, Symbol};

/// A crafted name can demangle to gigabytes.
const LONGEST_NAME: usize = 4096;

pub(super) fn demangle(symbol: &str) -> String {
    // A symbol's version follows an @.
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    rust(symbol).or_else(|| cpp(symbol)).or_else(|| fortran(symbol)).unwrap_or_else(|| symbol.to_owned())
}

/// Rust's older names are also valid C++, but for their escapes and the hash at their end.
fn rust(symbol: &str) -> Option<String> {
    let is_rust = symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h"));
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rust)?))
}

fn cpp(symbol: &str) -> Option<String> {
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    let (parsed, mut name) = (symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok())??, Bounded(String::new()));
    parsed.structured_demangle(&mut name, &DemangleOptions::new().no_params().no_return_type()).ok()?;
    Some(name.0)
}

/// A module's procedure, as gfortran, Intel's compilers and LLVM's flang write it.
fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(flang)?;
    Some(format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_reads_as_its_source_does() {
        for (symbol, name) in [
            ("_ZN9LAMMPS_NS9PairLJCut7computeEii", "LAMMPS_NS::PairLJCut::compute"),
            ("_Z3sumIdET_PKS0_m", "sum<double>"),
            ("_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE", "core::ptr::drop_in_place<u8>"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("__heat_MOD_relax", "heat::relax"),
            ("heat_mp_relax_", "heat::relax"),
            ("_QMheatPrelax", "heat::relax"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("dgemm_", "dgemm_"),
            ("_Zjunk", "_Zjunk"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}

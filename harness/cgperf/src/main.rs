//! The `cgperf` program.

/// The loader calls this before Rust's runtime changes what a command would inherit.
#[allow(unsafe_code, reason = "the section holds functions of just this type")]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = cgperf::cli::remember;

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        disable_nss_modules();
    }
    cgperf::cli::main()
}

/// A static glibc loads the NSS modules that the host's nsswitch.conf names, and crashes in them. This confines it to
/// the services that are built in, for the lookups of host names and home directories in our dependencies.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
fn disable_nss_modules() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    let built_in = [(c"passwd", c"files"), (c"group", c"files"), (c"services", c"files"), (c"hosts", c"files dns")];
    for (database, services) in built_in {
        // SAFETY: this is its declaration in <nss.h>, both strings are static, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

//! A page, then a line of `====`, then what its commands print.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some((page, printed)) = text.split_once("\n====\n") {
        mdbook_proof::fuzzing::update(page, printed.as_bytes());
    }
});

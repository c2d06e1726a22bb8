//! Any text as a page.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    mdbook_proof::fuzzing::page(text);
});

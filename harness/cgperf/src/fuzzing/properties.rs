//! Seeded property tests of the parsers and the scaling.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::measure::scale;
use crate::measure::tests::{Counted, layout, row};

/// Valid inputs, which the fuzzer starts from too.
const ARGUMENTS: &str = include_str!("seeds/arguments.txt");
const HOST_FILES: &str = include_str!("seeds/host_files.txt");
const RECORDING: &str = include_str!("seeds/recording.txt");

/// One of `samples`, with a few pieces replaced.
fn damaged(samples: Vec<&'static str>) -> impl Strategy<Value = Vec<u8>> {
    let pieces = select(vec![
        "",
        "0",
        "-",
        ",",
        "/",
        ":",
        "{",
        "}",
        "\n",
        " ",
        "\\",
        "é",
        "\0",
        "18446744073709551615",
        "..",
        "\"",
    ]);
    (select(samples), prop::collection::vec((any::<Index>(), 0..3usize, pieces), 0..4)).prop_map(|(sample, edits)| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, piece) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), piece.bytes());
        }
        bytes
    })
}

/// The row of an interval in which each CPU's times and values grow by so much.
fn measure(cpus: &[[u64; 4]]) -> Row {
    let counted: Vec<Counted> = (0..).zip(cpus).map(|(cpu, words)| (cpu, 0, words.to_vec())).collect();
    row(&layout("cycles,instructions"), "/a", &counted, false)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_arguments(bytes in damaged(ARGUMENTS.lines().collect())) {
        arguments(&bytes);
    }

    #[test]
    fn damaged_host_files(bytes in damaged(HOST_FILES.lines().collect())) {
        host_files(&bytes);
    }

    #[test]
    fn damaged_recordings(bytes in damaged(vec![RECORDING])) {
        recording(&bytes);
    }

    #[test]
    fn cpu_lists_read_back(set in prop::collection::btree_set(0..300u32, 0..40)) {
        let list: Vec<String> = set.iter().map(u32::to_string).collect();
        let word = |word: u32| format!("{:08x}", set.iter().filter(|&cpu| cpu / 32 == word).map(|cpu| 1u32 << (cpu % 32)).sum::<u32>());
        prop_assert_eq!(cpus::parse_mask(&(0..10).rev().map(word).collect::<Vec<_>>().join(",")), Some(set.clone()));
        prop_assert_eq!(cpus::parse_list(&list.join(",")), Some(set));
    }

    #[test]
    fn scaling_is_exact_to_half_an_event(count: u64, running in 1..u64::MAX / 2, waiting in 0..u64::MAX / 2) {
        let exact = u128::from(count) * u128::from(running + waiting);
        match scale(count, running + waiting, running) {
            Some(scaled) => prop_assert!((u128::from(scaled) * u128::from(running)).abs_diff(exact) * 2 <= u128::from(running)),
            None => prop_assert!(exact / u128::from(running) >= u128::from(u64::MAX)),
        }
    }

    /// A CPU that does `rate` events a nanosecond comes to the same total, whatever share of the time it is counted, from a
    /// millisecond and from 1% on.
    #[test]
    fn a_steady_rate_is_recovered_on_every_cpu(cpus in prop::collection::vec((1_000_000..1u64 << 30, 0..1u64 << 30, 1..9u64), 1..16)) {
        let cpus: Vec<_> = cpus.into_iter().map(|(running, waiting, rate)| (running, waiting.min(99 * running), rate)).collect();
        let words: Vec<[u64; 4]> = cpus.iter().map(|&(running, waiting, rate)| [running + waiting, running, 3 * rate * running, rate * running]).collect();
        let instructions: u64 = cpus.iter().map(|(running, waiting, rate)| (running + waiting) * rate).sum();
        let row = measure(&words);
        prop_assert_eq!((row.counts(), row.cpi()), (&[Some(3 * instructions), Some(instructions)][..], Some(3.0)));
    }
}

//! What the releases wrote opens whole. `tests/released/ORIGIN.md` says how each file was made.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::root::{cgperf, lines};

/// Later releases may add fields and entries, and reword what is for people.
fn holds(shown: &Value, stored: &Value) -> bool {
    let is_prose = |key: &str| ["summary", "advice", "why", "message"].contains(&key);
    match (shown, stored) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| is_prose(key) || shown.get(key).is_some_and(|shown| holds(shown, value)))
        }
        (Value::Array(shown), Value::Array(stored)) => {
            stored.iter().all(|stored| shown.iter().any(|shown| holds(shown, stored)))
        }
        _ => shown == stored,
    }
}

#[test]
fn every_released_format_opens_whole() {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    let recorded = fs::read_dir(released.join("08cc25d/recorded/0/job+7+")).unwrap().next().unwrap().unwrap().path();
    for (args, expected) in [
        ("--root 9037b0d/capture stat --all", Path::new("9037b0d/stat.json")),
        ("--root 9037b0d/capture hugepages --cgroups", Path::new("9037b0d/hugepages.json")),
        ("--root 08cc25d/capture explain job:7", Path::new("08cc25d/explain.json")),
        ("report 08cc25d/explain.json", Path::new("08cc25d/explain.json")),
        ("report 08cc25d/runs.jsonl", Path::new("08cc25d/runs.jsonl")),
        ("report --from 08cc25d/recorded job:7", &recorded),
    ] {
        let shown =
            lines(&cgperf("".as_ref(), &format!("{args} --format json")).current_dir(&released).assert().success());
        let stored = fs::read_to_string(released.join(expected)).unwrap();
        assert_eq!(shown.len(), stored.lines().count(), "{args}");
        for (shown, stored) in shown.iter().zip(stored.lines()) {
            assert!(holds(shown, &serde_json::from_str(stored).unwrap()), "{args}\n{shown}\n{stored}");
            let mut warnings = shown["warnings"].as_array().into_iter().flatten();
            assert!(!warnings.any(|warning| warning["code"] == "malformed"), "{args}\n{shown}");
        }
    }
}

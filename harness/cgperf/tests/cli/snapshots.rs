//! CPI and hugepage output for every fixture and format.

use std::path::Path;

use crate::root::cgperf;

#[test]
fn every_fixture_in_every_format() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let fixtures: Vec<_> = std::fs::read_dir(workspace.join("fixtures"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(fixtures.len() >= 3);
    for fixture in fixtures {
        let name = fixture.file_name().unwrap().to_str().unwrap();
        for (topic, args) in [("cpi", "stat --all"), ("hugepages", "hugepages --cgroups")] {
            let run = |format: &str| {
                let mut command = cgperf(&Path::new("fixtures").join(name), &format!("{args} --format {format}"));
                let output = command.current_dir(&workspace).assert().success().get_output().clone();
                format!(
                    "$ cgperf {args} --format {format}\n{}",
                    String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
                )
            };
            insta::assert_snapshot!(format!("{name}-{topic}"), ["table", "csv", "json"].map(run).join("\n"));
        }
    }
}

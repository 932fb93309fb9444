//! Random files, read by our parser and by libmount.

use std::process::Command;

use fastrand::Rng;
use serde_json::Value;

use crate::mounts::fstab;

#[test]
#[ignore = "needs findmnt"]
fn fstab_is_read_as_libmount_reads_it() {
    const WORDS: [&str; 20] = [
        "fs-1:/",
        "/a",
        r"/b\040c",
        r"/d\134\011",
        r"/e\101\08",
        "efs",
        "nfs4",
        "defaults",
        ",nofail",
        "0",
        "0",
        "0",
        "2",
        "-1",
        "+3",
        "1x",
        "#",
        "#x",
        "é",
        "\u{feff}",
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let (mut random, mut count) = (Rng::with_seed(25), 0);
    for _ in 0..200 {
        let mut text = String::new();
        for _ in 0..12 {
            for _ in 0..random.usize(..9) {
                text += random
                    .choice(["", " ", " ", " ", " ", "\t", " \t "])
                    .unwrap();
                text += random.choice(WORDS).unwrap();
            }
            text += random
                .choice(["\n", "\n", "\n", "\r\n", " \n", " \r\n", "\0\n", ""])
                .unwrap();
        }
        std::fs::write(&file, &text).unwrap();
        let mut findmnt = Command::new("findmnt");
        findmnt.args([
            "--fstab",
            "--json",
            "-o",
            "SOURCE,TARGET,FSTYPE",
            "--tab-file",
        ]);
        let listed = findmnt.arg(file.path()).output().unwrap();
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap_or_default();
        let row = |row: &Value| {
            ["source", "target", "fstype"].map(|key| row[key].as_str().unwrap().to_owned())
        };
        let theirs = listed["filesystems"]
            .as_array()
            .into_iter()
            .flatten()
            .map(row);
        let theirs: Vec<_> = theirs
            .map(|[source, target, kind]| (source, std::path::Path::new("/").join(target), kind))
            .collect();
        let ours = fstab::parse(text.as_bytes())
            .into_iter()
            .map(|line| (line.device.text, line.directory, line.filesystem_type));
        assert_eq!(ours.collect::<Vec<_>>(), theirs, "{text:?}");
        count += theirs.len();
    }
    assert!(count > 400, "only {count} lines were usable");
}

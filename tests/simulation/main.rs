//! Seeded random histories of a whole cluster, played through the real binary and judged by an oracle.
//!
//! `SEEDS=100..2100` plays those seeds in the place of the usual ones. `HISTORY=FILE` replays one
//! history as a failure has printed it. Those in `histories/` have each shown a fault.

mod cluster;
mod disk;
mod history;
mod machine;
mod node;
mod node_events;
mod oracle;
mod stand_ins;
mod storage;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, fs, panic, thread};

use crate::cluster::Cluster;
use crate::history::History;
use crate::oracle::{Finding, Rule};

const USUAL_SEEDS: std::ops::Range<u64> = 0..40;

fn play(history: &History) -> Vec<Finding> {
    let played = panic::catch_unwind(|| {
        let mut cluster = Cluster::new(&history.shape);
        for event in &history.events {
            cluster.play(event);
            cluster.judge_fleet();
        }
        cluster.judge_convergence();

        std::mem::take(&mut cluster.findings)
    });
    played.unwrap_or_else(|_| {
        vec![Finding {
            rule: Rule::FleetConverges,
            what: "the history cannot be played",
            detail: String::new(),
        }]
    })
}

/// Leaves out as many events as it can while the history still shows the fault.
fn shrink(mut history: History, mut finding: Finding) -> (History, Finding) {
    for length in [8, 3, 1] {
        for start in (0..history.events.len()).step_by(length).rev() {
            let mut shorter = history.clone();
            shorter
                .events
                .drain(start..history.events.len().min(start + length));
            if let Some(same) = play(&shorter)
                .into_iter()
                .find(|it| it.what == finding.what)
            {
                (history, finding) = (shorter, same);
            }
        }
    }
    (history, finding)
}

/// The histories mostly wait for processes, so there are more threads than cores.
fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let (queue, results) = (Mutex::new(items.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(2, usize::from) * 2 {
            scope.spawn(|| {
                while let Some(result) = next().map(&work) {
                    results.lock().unwrap().push(result);
                }
            });
        }
    });
    results.into_inner().unwrap()
}

fn chosen_histories() -> Vec<(String, History)> {
    let read = |path: std::path::PathBuf| {
        (
            path.display().to_string(),
            serde_json::from_slice(&fs::read(path).unwrap()).unwrap(),
        )
    };
    let seeded = |seed| (format!("seed {seed}"), History::of(seed));
    if let Ok(path) = env::var("HISTORY") {
        return vec![read(path.into())];
    }
    if let Ok(range) = env::var("SEEDS") {
        let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
        return (first.parse().unwrap()..end.parse().unwrap())
            .map(seeded)
            .collect();
    }
    let kept = fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/simulation/histories"
    ))
    .unwrap();
    kept.map(|it| read(it.unwrap().path()))
        .chain(USUAL_SEEDS.map(seeded))
        .collect()
}

/// Heeds as much of a test binary's arguments as cargo and nextest need.
fn is_wanted() -> bool {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|it| it == flag);
    if has("--list") && !has("--ignored") {
        println!("simulation: test");
    }
    let filter = arguments.iter().find(|it| !it.starts_with('-'));
    !has("--list") && !has("--ignored") && filter.is_none_or(|it| "simulation".contains(it))
}

fn main() -> ExitCode {
    if let Some(code) = stand_ins::run() {
        return code;
    }
    if !is_wanted() {
        return ExitCode::SUCCESS;
    }
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let results = in_parallel(chosen_histories(), |(name, history)| {
        (name, play(&history), history)
    });
    let mut faults: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, findings, history) in &results {
        for finding in findings {
            faults
                .entry(finding.what)
                .or_default()
                .push((name, finding, history));
        }
    }
    in_parallel(faults.into_values().collect(), |cases| {
        let &(name, finding, history) = cases.iter().min_by_key(|it| it.2.events.len()).unwrap();
        let (history, Finding { rule, what, detail }) = shrink(history.clone(), finding.clone());
        println!(
            "== {rule:?}: {what}, in {} histories, such as {name}\n{detail}\n-- To replay it, save this and name the file in HISTORY:\n{}",
            cases.len(),
            history.text()
        );
    });
    let failed = results.iter().filter(|it| !it.1.is_empty()).count();
    println!(
        "simulation: {} passed, {failed} failed",
        results.len() - failed
    );
    ExitCode::from(u8::from(failed > 0))
}

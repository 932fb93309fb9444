//! Seeded random histories of a whole cluster, played through the real binary and judged by an oracle.
//!
//! `SEEDS=100..2100` plays those seeds in the place of the usual ones. `HISTORY=FILE` replays one
//! history as a failure has printed it. Those in `histories/` have each shown a fault, or a planted one. `FAIL_FAST=1`
//! stops at the first history that fails, and `NO_SHRINK=1` prints it whole.

mod admin;
mod cluster;
mod director;
mod disk;
mod ending;
mod generator;
mod history;
mod machine;
mod node;
mod node_events;
mod rollout;
mod rules;
mod site;
mod slurm;
mod stand_ins;
mod storage;
mod truth;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, panic, thread};

use crate::cluster::Cluster;
use crate::history::History;
use crate::rules::{Check, Verdicts};

const USUAL_SEEDS: std::ops::Range<u64> = 0..120;
const UNPLAYABLE: Check = Check("simulation", "the history cannot be played");

fn play(history: &History) -> Verdicts {
    let played = panic::catch_unwind(|| {
        let mut cluster = Cluster::new(&history.shape);
        for (turn, event) in history.events.iter().enumerate() {
            cluster.note_event_in_rollout(event);
            cluster.play(event);
            cluster.judge_head_node(turn);
        }
        cluster.end();
        cluster.verdicts.take()
    });
    played.unwrap_or_else(|_| Verdicts {
        faults: [(UNPLAYABLE, String::new())].into(),
        ..Verdicts::default()
    })
}

/// Leaves out as many events as it can while the history still fails the check.
fn shrink(mut history: History, check: Check, mut detail: String) -> (History, String) {
    for length in [8, 3, 1] {
        for start in (0..history.events.len()).step_by(length).rev() {
            let mut shorter = history.clone();
            shorter
                .events
                .drain(start..history.events.len().min(start + length));
            if let Some(same) = play(&shorter).faults.remove(&check) {
                (history, detail) = (shorter, same);
            }
        }
    }
    (history, detail)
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
    let seeded = |seed| (format!("seed {seed}"), generator::history(seed));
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
    let (fails_fast, has_failed) = (env::var("FAIL_FAST").is_ok(), AtomicBool::new(false));
    let results = in_parallel(chosen_histories(), |(name, history)| {
        if fails_fast && has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let verdicts = play(&history);
        has_failed.fetch_or(!verdicts.faults.is_empty(), Ordering::Relaxed);
        Some((name, history, verdicts))
    });
    let results: Vec<_> = results.into_iter().flatten().collect();
    print_faults(&results, env::var("NO_SHRINK").is_err());
    let is_usual = env::var("SEEDS").is_err() && env::var("HISTORY").is_err();
    let has_reached_all = print_reach(&results) || !is_usual;
    let failed = results.iter().filter(|it| !it.2.faults.is_empty()).count();
    println!(
        "simulation: {} passed, {failed} failed",
        results.len() - failed
    );
    ExitCode::from(u8::from(failed > 0 || !has_reached_all))
}

/// Prints the shortest history that fails each check.
fn print_faults(results: &[(String, History, Verdicts)], shrinks: bool) {
    let mut faults: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, history, verdicts) in results {
        for (check, detail) in &verdicts.faults {
            faults
                .entry(*check)
                .or_default()
                .push((name, history, detail));
        }
    }
    in_parallel(faults.into_iter().collect(), |(check, cases)| {
        let &(name, history, detail) = cases.iter().min_by_key(|it| it.1.events.len()).unwrap();
        let (mut history, mut detail) = (history.clone(), detail.clone());
        if shrinks {
            (history, detail) = shrink(history, check, detail);
        }
        let (Check(rule, fault), count) = (check, cases.len());
        println!(
            "== {rule}: {fault}, in {count} histories, such as {name}\n{detail}\n-- To replay it, save this and name the file in HISTORY:\n{}",
            history.text()
        );
    });
}

/// Prints how often each check's precondition has arisen. Returns whether all have.
fn print_reach(results: &[(String, History, Verdicts)]) -> bool {
    let mut has_reached_all = true;
    for check in rules::all_checks() {
        let count: u64 = results.iter().filter_map(|it| it.2.reach.get(&check)).sum();
        has_reached_all &= count > 0;
        let note = if count == 0 { ": NEVER CHECKED" } else { "" };
        println!("{count:>7}  {}{note}", check.1);
    }
    has_reached_all
}

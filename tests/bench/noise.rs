//! Stands in for one rank of an MPI job: repeats a few microseconds of fixed work until its stdin
//! closes, then prints how many microseconds it lost to anything else that ran on its core.

use std::hint::black_box;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

/// Far above one round of work, and far below any process's start.
const INTERRUPTION: Duration = Duration::from_micros(50);

fn main() -> io::Result<()> {
    let until_told = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let (mut lost, mut last) = (Duration::ZERO, Instant::now());
    while !until_told.is_finished() {
        black_box((0..2000u64).fold(1, |sum: u64, step| black_box(sum.wrapping_mul(31) ^ step)));
        let now = Instant::now();
        if now - last > INTERRUPTION {
            lost += now - last;
        }
        last = now;
    }
    writeln!(io::stdout(), "{}", lost.as_micros())
}

//! How long a failing version waits between attempts.

use std::time::Duration;

// The head node waits about 15 minutes for its nodes, so until then every tick is worth a try.
const EAGER_ATTEMPTS: u32 = 15;
const EAGER_PERIOD: Duration = Duration::from_mins(15);
const FIRST_GAP: Duration = Duration::from_mins(2);
const LONGEST_GAP: Duration = Duration::from_mins(30);

/// The gap after a failure, given the one that came before the attempt.
pub fn next_gap(previous: Duration, attempts: u32, failing_for: Duration) -> Duration {
    if previous.is_zero() && attempts < EAGER_ATTEMPTS && failing_for < EAGER_PERIOD {
        Duration::ZERO
    } else {
        previous.saturating_mul(2).clamp(FIRST_GAP, LONGEST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_doubles_from_2_to_30_minutes_after_15_attempts() {
        let mut gap = Duration::ZERO;
        let minutes: Vec<u64> = (1..=21)
            .map(|attempts| {
                gap = next_gap(gap, attempts, Duration::ZERO);
                gap.as_secs() / 60
            })
            .collect();
        assert_eq!(minutes[..14], [0; 14]);
        assert_eq!(minutes[14..], [2, 4, 8, 16, 30, 30, 30]);
    }

    #[test]
    fn fifteen_minutes_end_the_eager_retries_too() {
        let gap = |seconds| next_gap(Duration::ZERO, 2, Duration::from_secs(seconds));
        assert_eq!(gap(899), Duration::ZERO);
        assert_eq!(gap(900), Duration::from_mins(2));
    }
}

//! The comparison, what is owed, and the mend.

mod comparison;
mod histories;
mod mend;
mod retries;
mod upgrades;

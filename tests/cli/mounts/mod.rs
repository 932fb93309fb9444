//! The comparison, what is owed, and the mend.

mod comparison;
mod evidence;
mod fstab;
mod mend;
mod neighbours;
mod nested;
mod retries;
mod sites_options;
mod upgrades;

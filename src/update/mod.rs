//! The core of an update: what a node has on record, what it decides, and how it supervises an action.

pub mod attempt;
pub mod checkpoint;
pub mod child;
pub mod decision;
pub mod descendants;
pub mod facts;
pub mod ledger;
pub mod leftovers;
pub mod record;
pub mod saved_copies;
pub mod saved_files;
pub mod transcript;

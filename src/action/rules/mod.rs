//! How an action ended, and what it must find and may leave.

pub mod ansible;
pub mod descendants;
pub mod outcome;
pub mod retry_safety;

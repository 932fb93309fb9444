#![no_main]

pcluster_check_update::entry_point!();

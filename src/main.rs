use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(pcluster_check_update::run() as u8)
}

fn main() -> std::process::ExitCode {
    (pcluster_check_update::run() as u8).into()
}

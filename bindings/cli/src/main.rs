fn main() -> std::process::ExitCode {
    crosslock_cli::main(std::env::args_os().skip(1)).into()
}

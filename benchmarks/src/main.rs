//! The `dmlbench` binary.

fn main() -> std::process::ExitCode {
    dmlbench::Harness::new().main()
}

//! Records the commit and the compiler, for provenance.

use std::env;
use std::path::Path;
use std::process::Command;

fn output(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

/// The commit of the checkout, if this crate is tracked in one.
fn checkout() -> Option<String> {
    output("git", &["ls-files", "--error-unmatch", "build.rs"])?;
    let log = output("git", &["rev-parse", "--git-path", "logs/HEAD"])?;
    let crates = [
        "kernels",
        "collectives",
        "strategies",
        "reports",
        "benchmarks",
    ];
    let sources = crates.map(|name| format!("../{name}/src"));
    for path in sources.iter().chain([&log]) {
        if Path::new(path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    let status = ["--no-optional-locks", "status", "--porcelain", "-uno"];
    let dirty = if output("git", &status)?.is_empty() {
        ""
    } else {
        "-dirty"
    };
    Some(output("git", &["rev-parse", "HEAD"])? + dirty)
}

/// The commit that `cargo package` noted.
fn package() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let (_, rest) = info.split_once("\"sha1\"")?;
    Some(rest.split('"').nth(1)?.to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=claims");
    println!("cargo::rerun-if-env-changed=DMLBENCH_COMMIT");
    let commit = env::var("DMLBENCH_COMMIT")
        .ok()
        .or_else(package)
        .or_else(checkout);
    let variable = |name| env::var(name).unwrap_or_default();
    let build = format!(
        "{}, {}, opt-level {} {}",
        output(&variable("RUSTC"), &["--version"]).unwrap_or_default(),
        variable("TARGET"),
        variable("OPT_LEVEL"),
        variable("CARGO_ENCODED_RUSTFLAGS").replace('\x1f', " "),
    );
    let commit = commit.as_deref().unwrap_or("unknown");
    println!("cargo::rustc-env=BUILT_FROM={commit}");
    println!("cargo::rustc-env=BUILT_WITH={}", build.trim_end());
}

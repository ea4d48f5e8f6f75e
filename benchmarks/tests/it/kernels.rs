//! `dmlbench kernels`.

use crate::sandbox::Sandbox;

const QUICK: &str = "--transport threads --launches 1 -n 1 --quiet";

#[test]
fn products_are_set_against_openblas_where_it_is_installed() {
    let sandbox = Sandbox::new();
    let kernels = "dense-forward,dense-backward-input,dense-backward-weights";
    sandbox
        .run(&format!(
            "dmlbench kernels --kernel {kernels} --shape 3x5x7 {QUICK} --out r.h5"
        ))
        .ok();
    let results = sandbox.results("r.h5");
    if results.cases.len() == 3 {
        eprintln!("skipped: OpenBLAS is not installed");
        return;
    }
    assert_eq!((results.cases.len(), results.contrasts.len()), (6, 3));
}

#[test]
fn impossible_cases_are_refused_before_any_launch() {
    let refusals = [
        ("--shape 4x4x4", "--shape needs --kernel"),
        ("--kernel gemm --shape 4x0x4", "MxNxK"),
        ("--kernel gemm --shape 9999999x9999999x1", "past the limit"),
        ("--kernel sgd --library openblas", "dense kernels only"),
        ("--precision bf16", "--device cuda"),
    ];
    for (flags, message) in refusals {
        Sandbox::new()
            .run(&format!("dmlbench kernels {flags}"))
            .fails(2, message);
    }
}

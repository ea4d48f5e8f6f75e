//! NVIDIA's GPUs, each in its usual node.
//!
//! | Figure | Source |
//! |---|---|
//! | Dense peaks, the memory's bandwidth, NVLink or PCIe | The card's datasheet; for the B200, HGX B200's |
//! | Multiprocessors | The architecture's white paper, or CUDA's device query |
//! | Memory | About what CUDA reports, which is under the name's |
//! | Rails | The DGX system: one 200 Gbit/s adapter for each A100, and 400 Gbit/s since |
//! | FlashAttention's shares | After the papers of FlashAttention-2 and -3; for the B200, estimated |
//! | The other shares, and latencies | Chosen on the runs of `docs/performance/simulator.md` |

use dmlbench_kernels::Precision;

use super::Constant;

const GIB: f64 = (1_u64 << 30) as f64;

/// A kind of GPU. Rates are per second, and in each direction.
#[derive(Debug, PartialEq)]
pub struct Preset {
    /// What `--cluster` takes.
    pub name: &'static str,
    /// TFLOP/s in fp32, tf32 and bf16.
    tflops: [f64; 3],
    /// Whether its tensor cores take fp8.
    pub(super) has_fp8: bool,
    pub(super) multiprocessors: usize,
    /// The bytes that CUDA reports.
    pub(super) memory: f64,
    pub(super) bandwidth: f64,
    pub(super) inside: f64,
    pub(super) rail: f64,
    pub(super) reduces_in_switch: bool,
    /// The shares of the peak that a large product and FlashAttention-2 reach.
    products: f64,
    pub(super) flash: f64,
    /// The share that the best attention for it reaches: FlashAttention-3, or cuDNN's.
    pub(super) best_flash: f64,
    /// Seconds for a hop over NVLink.
    inside_latency: f64,
}

const A100: Preset = Preset {
    name: "a100-80gb",
    tflops: [19.5, 156.0, 312.0],
    has_fp8: false,
    multiprocessors: 108,
    memory: 79.25 * GIB,
    bandwidth: 2039e9,
    inside: 300e9,
    rail: 25e9,
    reduces_in_switch: false,
    products: 0.83,
    flash: 0.57,
    best_flash: 0.57,
    inside_latency: 2e-6,
};

const H100: Preset = Preset {
    name: "h100",
    tflops: [67.0, 494.5, 989.4],
    has_fp8: true,
    multiprocessors: 132,
    bandwidth: 3350e9,
    inside: 450e9,
    rail: 50e9,
    reduces_in_switch: true,
    products: 0.66,
    flash: 0.34,
    best_flash: 0.55,
    inside_latency: 0.8e-6,
    ..A100
};

/// Cards in slots meet over PCIe 5.
const H100_PCIE: Preset = Preset {
    name: "h100-pcie",
    tflops: [51.0, 378.0, 756.0],
    multiprocessors: 114,
    bandwidth: 2000e9,
    inside: 64e9,
    reduces_in_switch: false,
    ..H100
};

const H100_NVL: Preset = Preset {
    name: "h100-nvl",
    tflops: [60.0, 417.5, 835.5],
    multiprocessors: 132,
    memory: 93.0 * GIB,
    bandwidth: 3900e9,
    ..H100_PCIE
};

const H200: Preset = Preset {
    name: "h200",
    memory: 139.75 * GIB,
    bandwidth: 4800e9,
    ..H100
};

/// All of them. Of one chip, the usual card comes first.
pub static PRESETS: [Preset; 8] = [
    A100,
    Preset {
        name: "a100-40gb",
        memory: 39.5 * GIB,
        bandwidth: 1555e9,
        ..A100
    },
    H100,
    H100_PCIE,
    H100_NVL,
    H200,
    Preset {
        name: "h200-nvl",
        memory: H200.memory,
        bandwidth: H200.bandwidth,
        ..H100_NVL
    },
    Preset {
        name: "b200",
        tflops: [75.0, 1125.0, 2250.0],
        multiprocessors: 148,
        memory: 178.25 * GIB,
        bandwidth: 8000e9,
        inside: 900e9,
        products: 0.49,
        flash: 0.4,
        best_flash: 0.45,
        ..H100
    },
];

impl Preset {
    /// Takes a name as people and drivers write it: `A100`, `a100-40gb`, `NVIDIA H100 80GB HBM3`.
    pub fn named(name: &str) -> Option<&'static Self> {
        // A GH200 holds the chip of an H200.
        let name = name.to_lowercase().replace("gh200", "h200");
        let words = Vec::from_iter(name.split(|letter: char| !letter.is_alphanumeric()));
        let has = |wanted: &str| {
            let is_size = |word: &&str| wanted == "40gb" && ["40", "40g"].contains(word);
            words.contains(&wanted) || words.iter().any(is_size)
        };
        let chip = |preset: &&Self| preset.name.split('-').take(1).all(has);
        let cards = || PRESETS.iter().filter(chip).filter(|_| !has("mig"));
        let exact = cards().rfind(|preset| preset.name.split('-').all(has));
        exact.or_else(|| cards().next())
    }

    /// FLOP/s.
    pub fn peak(&self, precision: Precision) -> f64 {
        let [fp32, tf32, bf16] = self.tflops;
        1e12 * match precision {
            Precision::Fp32 => fp32,
            Precision::Tf32 => tf32,
            _ => bf16,
        }
    }

    /// A constant, for a PyTorch trainer such as Megatron-LM.
    pub(super) fn constant(&self, constant: Constant) -> f64 {
        match constant {
            Constant::Products => self.products,
            Constant::Flash
            | Constant::Scores
            | Constant::Activations
            | Constant::OddVocabulary
            | Constant::LayerGradients => 1.0,
            Constant::BalancedStages => 0.0,
            Constant::Recomputed => 0.95,
            Constant::Elementwise => 0.4,
            Constant::UnfusedNorm => 9.0,
            Constant::Stragglers => 0.009,
            Constant::Loss => 5.0,
            Constant::Fp8 => 1.7,
            Constant::Launch => 70e-6,
            Constant::Lead => 0.5e-3,
            Constant::StepOverhead => 2e-3,
            Constant::Inside => 0.82,
            Constant::Network => 0.95,
            Constant::Sends => 0.5,
            Constant::GradientsExposed => 0.6,
            Constant::CallLatency => 24e-6,
            Constant::InsideLatency => self.inside_latency,
            Constant::NetworkLatency => 10e-6,
            Constant::LayersExposed => 0.35,
            Constant::GradientBytes => 4.0,
            Constant::LogitBytes => 4.0,
            Constant::Reserve => 1.5 * GIB,
            Constant::Fragmentation => 0.05,
            Constant::StepError => 0.14,
            Constant::CollectiveError => 0.25,
        }
    }
}

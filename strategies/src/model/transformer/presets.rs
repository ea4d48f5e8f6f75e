//! Transformers by name or by their sizes, each as the config that says the same.

use itertools::Itertools;
use serde_json::{Value, json};

use super::config::Config;

const LLAMA2: &str = "vocab=32000,context=4096,eps=1e-5";
const LLAMA3: &str = "vocab=128256,kv-heads=8,eps=1e-5,rope-theta=500000";

/// Each with its family, its sizes, and what it has in common with its generation.
#[rustfmt::skip]
const PRESETS: &[(&str, &str, &str, &str)] = &[
    ("gpt2", "gpt", "layers=12,hidden=768,heads=12", ""),
    ("gpt2-medium", "gpt", "layers=24,hidden=1024,heads=16", ""),
    ("gpt2-large", "gpt", "layers=36,hidden=1280,heads=20", ""),
    ("gpt2-xl", "gpt", "layers=48,hidden=1600,heads=25", ""),
    ("gpt3-175b", "gpt", "layers=96,hidden=12288,heads=96,context=2048", ""),
    ("llama2-7b", "llama", "layers=32,hidden=4096,heads=32,ffn=11008", LLAMA2),
    ("llama2-13b", "llama", "layers=40,hidden=5120,heads=40,ffn=13824", LLAMA2),
    ("llama2-70b", "llama", "layers=80,hidden=8192,heads=64,kv-heads=8,ffn=28672", LLAMA2),
    ("llama3-8b", "llama", "layers=32,hidden=4096,heads=32,ffn=14336,context=8192", LLAMA3),
    ("llama3-70b", "llama", "layers=80,hidden=8192,heads=64,ffn=28672,context=8192", LLAMA3),
    ("llama3.1-8b", "llama", "layers=32,hidden=4096,heads=32,ffn=14336,context=131072,rope-factor=8", LLAMA3),
    ("llama3.1-70b", "llama", "layers=80,hidden=8192,heads=64,ffn=28672,context=131072,rope-factor=8", LLAMA3),
    ("llama3.1-405b", "llama", "layers=126,hidden=16384,heads=128,ffn=53248,context=131072,rope-factor=8", LLAMA3),
    ("llama3.2-1b", "llama", "layers=16,hidden=2048,heads=32,ffn=8192,context=131072,rope-factor=32,tied=true", LLAMA3),
    ("llama3.2-3b", "llama", "layers=28,hidden=3072,heads=24,ffn=8192,context=131072,rope-factor=32,tied=true", LLAMA3),
];

/// A key of the short form, and its names in the configs of GPT-2 and Llama, if it has one.
const KEYS: &[(&str, [&str; 2])] = &[
    ("layers", ["n_layer", "num_hidden_layers"]),
    ("hidden", ["n_embd", "hidden_size"]),
    ("heads", ["n_head", "num_attention_heads"]),
    ("kv-heads", ["num_key_value_heads"; 2]),
    ("head-dim", ["", "head_dim"]),
    ("ffn", ["n_inner", "intermediate_size"]),
    ("vocab", ["vocab_size"; 2]),
    ("context", ["n_positions", "max_position_embeddings"]),
    ("tied", ["tie_word_embeddings"; 2]),
    ("eps", ["layer_norm_epsilon", "rms_norm_eps"]),
    ("rope-theta", ["", "rope_theta"]),
    ("rope-factor", ["", "rope_scaling"]),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    PRESETS.iter().map(|preset| preset.0)
}

/// The config of a preset or a short form, if `text` is either. `gpt2:layers=2` changes a preset.
pub(crate) fn config(text: &str) -> Option<Result<Config, String>> {
    let text = text.to_lowercase();
    let (name, given) = text.split_once(':').unwrap_or((&text, ""));
    let without_dashes = |name: &str| name.trim().replace(['-', '_'], "");
    match PRESETS
        .iter()
        .find(|preset| without_dashes(preset.0) == without_dashes(name))
    {
        Some(&(_, family, sizes, common)) => Some(of_sizes(family, &[sizes, common, given])),
        None => matches!(name.trim(), "gpt" | "llama").then(|| of_sizes(name.trim(), &[given])),
    }
}

/// Later lists override earlier ones.
fn of_sizes(family: &str, lists: &[&str]) -> Result<Config, String> {
    let (is_llama, mut config) = (family == "llama", Config::new());
    let keys = || {
        KEYS.iter()
            .map(|(key, names)| (*key, names[usize::from(is_llama)]))
    };
    for list in lists {
        let settings = list
            .split([',', ';'])
            .map(str::trim)
            .filter(|setting| !setting.is_empty());
        let mut seen = Vec::new();
        for setting in settings {
            let (key, text) = setting.split_once('=').unwrap_or((setting, "true"));
            let key = key.trim().replace('_', "-");
            let known = keys().find(|(known, name)| *known == key && !name.is_empty());
            let (key, name) = known.ok_or_else(|| {
                let known = keys()
                    .filter(|(_, name)| !name.is_empty())
                    .map(|(key, _)| key);
                format!("{family} has no `{key:.40}`; it has {}", known.format(", "))
            })?;
            if seen.contains(&key) {
                return Err(format!("`{key}` is given twice"));
            }
            seen.push(key);
            let value = serde_json::from_str::<Value>(text).ok();
            let value = value.filter(|value| value.is_number() || value.is_boolean());
            let value =
                value.ok_or_else(|| format!("`{setting:.60}` needs a number, or true or false"))?;
            let value = match key {
                "rope-factor" => json!({
                    "rope_type": "llama3",
                    "factor": value.as_f64(),
                    "low_freq_factor": 1.0,
                    "high_freq_factor": 4.0,
                    "original_max_position_embeddings": 8192,
                }),
                _ => value,
            };
            config.insert(name.to_owned(), value);
        }
    }
    if let Some((key, _)) = keys().take(3).find(|(_, name)| !config.contains_key(*name)) {
        return Err(format!(
            "`{key}` is missing; write it as in {family}:layers=4,hidden=512,heads=8,vocab=4096"
        ));
    }
    if is_llama {
        // Llama's rule: two thirds of GPT's width, rounded up to a multiple of 256.
        let hidden = config["hidden_size"].as_u64().unwrap_or(0).min(1 << 32);
        let ffn = (8 * hidden / 3).next_multiple_of(256);
        config.entry("intermediate_size").or_insert(ffn.into());
    } else {
        config.extend(
            ["attn_pdrop", "embd_pdrop", "resid_pdrop"].map(|key| (key.into(), 0.0.into())),
        );
    }
    config.insert(
        "model_type".into(),
        if is_llama { "llama" } else { "gpt2" }.into(),
    );
    Ok(config)
}

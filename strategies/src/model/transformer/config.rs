//! Reads Hugging Face's `config.json`. A key that is missing has `transformers`' default.

use std::io::Read;
use std::path::{Path, PathBuf};

use dmlbench_kernels::transformer::{Llama3Scaling, NonlinearityKind, Rope};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Map, Value};

use super::{Family, Transformer};
use crate::model::MAX_LAYERS;

pub(crate) type Config = Map<String, Value>;

pub(crate) const FILE_NAME: &str = "config.json";
const MOST_BYTES: u64 = 1 << 20;
/// With it, no tensor's size can overflow.
const LARGEST_SIZE: usize = 1 << 24;

/// Keys of related models that change what is computed, unless they are null, false or empty.
const NOT_COMPUTED: &[&str] = &[
    "add_cross_attention",
    "alibi",
    "attention_chunk_size",
    "attention_multiplier",
    "attn_logit_softcapping",
    "auto_map",
    "clip_qkv",
    "embedding_multiplier",
    "final_logit_softcapping",
    "is_encoder_decoder",
    "logits_scaling",
    "no_rope_layers",
    "num_experts",
    "num_local_experts",
    "pruned_heads",
    "quantization_config",
    "residual_multiplier",
    "rope_interleaved",
    "scale_attn_by_inverse_layer_idx",
    "sliding_window",
    "use_qk_norm",
];
const DROPOUTS: [&str; 4] = [
    "attention_dropout",
    "attn_pdrop",
    "embd_pdrop",
    "resid_pdrop",
];

/// The config that `path` is or holds, if it is either.
pub fn config_file(path: &Path) -> Option<PathBuf> {
    let is_json = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let file = if is_json && !path.is_dir() {
        path.to_owned()
    } else {
        path.join(FILE_NAME)
    };
    file.is_file().then_some(file)
}

pub(crate) fn read(path: &Path) -> Result<Config, String> {
    let mut text = String::new();
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoded = decoder.strip_bom(true).build(file.take(MOST_BYTES + 1));
    let len = decoded.take(MOST_BYTES + 1).read_to_string(&mut text);
    if len.map_err(|error| error.to_string())? as u64 > MOST_BYTES {
        return Err(format!("it is past the limit of {MOST_BYTES} bytes"));
    }
    parse(&text)
}

pub(crate) fn parse(text: &str) -> Result<Config, String> {
    serde_json::from_str(text).map_err(|error| format!("it is no JSON object: {error}"))
}

/// The keys that ask for dropout.
pub(crate) fn dropouts(config: &Config) -> Vec<&'static str> {
    let is_gpt = config.get("model_type").is_some_and(|kind| kind == "gpt2");
    let asks = |key: &&str| match config.get(*key) {
        Some(rate) => rate.as_f64().is_some_and(|rate| rate > 0.0),
        None => is_gpt && key.ends_with("pdrop"),
    };
    DROPOUTS.into_iter().filter(asks).collect()
}

#[derive(Clone, Copy)]
struct Keys<'a>(&'a Config);

impl<'a> Keys<'a> {
    /// Under the first of its `names` that is there.
    fn get<T>(
        self,
        names: &[&str],
        wanted: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let mut found = names
            .iter()
            .filter_map(|name| Some((name, self.0.get(*name)?)));
        let Some((name, value)) = found.find(|(_, value)| !value.is_null()) else {
            return Ok(None);
        };
        let refusal = || {
            format!(
                "`{name}` is {:.60}, and must be {wanted}",
                value.to_string()
            )
        };
        convert(value).map(Some).ok_or_else(refusal)
    }

    fn size(self, names: &[&str], default: usize) -> Result<usize, String> {
        let size = |value: &Value| {
            let number = value.as_f64().filter(|number| number.fract() == 0.0)?;
            Some(number as usize).filter(|size| (1..=LARGEST_SIZE).contains(size))
        };
        let wanted = format!("a whole number from 1 to {LARGEST_SIZE}");
        Ok(self.get(names, &wanted, size)?.unwrap_or(default))
    }

    fn real(self, name: &str) -> Result<Option<f32>, String> {
        let real =
            |value: &Value| Some(value.as_f64()? as f32).filter(|x| x.is_finite() && *x > 0.0);
        self.get(&[name], "a number above 0", real)
    }

    fn switch(self, name: &str, default: bool) -> Result<bool, String> {
        let given = self.get(&[name], "true or false", Value::as_bool)?;
        Ok(given.unwrap_or(default))
    }

    /// One of some words, each with its meaning.
    fn choice<T: Copy>(self, names: &[&str], words: &[(&str, T)]) -> Result<Option<T>, String> {
        let known: Vec<_> = words
            .iter()
            .map(|(word, _)| format!("\"{word}\""))
            .collect();
        let meaning = |value: &Value| Some(words.iter().find(|(word, _)| value == word)?.1);
        self.get(names, &known.join(" or "), meaning)
    }

    /// Refuses a key unless it is missing or has the only value that is computed.
    fn fixed(self, name: &str, wanted: &str, holds: impl Fn(&Value) -> bool) -> Result<(), String> {
        let checked = self.get(&[name], wanted, |value| holds(value).then_some(()));
        checked.map(drop)
    }
}

impl Transformer {
    pub(crate) fn from_config(config: &Config) -> Result<Self, String> {
        let keys = Keys(config);
        let families = [("gpt2", Family::Gpt2), ("llama", Family::Llama)];
        let family = keys.choice(&["model_type"], &families)?;
        let family = family.ok_or("`model_type` is missing, and must be \"gpt2\" or \"llama\"")?;
        refuse_others(keys, family)?;
        let model = match family {
            Family::Gpt2 => gpt2(keys)?,
            Family::Llama => llama(keys)?,
        };
        let attention = model.heads.saturating_mul(model.head_width);
        if model.depth() > MAX_LAYERS || attention > LARGEST_SIZE {
            return Err(format!(
                "a transformer may have at most {} layers, and {LARGEST_SIZE} values in all its heads",
                MAX_LAYERS - 2
            ));
        }
        Ok(model)
    }
}

pub(crate) fn architecture(family: Family) -> &'static str {
    match family {
        Family::Gpt2 => "GPT2LMHeadModel",
        Family::Llama => "LlamaForCausalLM",
    }
}

fn refuse_others(keys: Keys, family: Family) -> Result<(), String> {
    for name in NOT_COMPUTED {
        keys.fixed(name, "left out, since it is not computed here", |value| {
            value == false || value.as_object().is_some_and(Map::is_empty)
        })?;
    }
    let all = |value: &Value, known: &[&str]| {
        let is_known = |item: &Value| known.iter().any(|name| item == name);
        value
            .as_array()
            .is_some_and(|list| list.iter().all(is_known))
    };
    let wanted = architecture(family);
    keys.fixed("architectures", &format!("[\"{wanted}\"]"), |value| {
        all(
            value,
            &[wanted, "GPT2Model", "LlamaModel", "LLaMAForCausalLM"],
        )
    })?;
    keys.fixed("layer_types", "all \"full_attention\"", |value| {
        all(value, &["full_attention"])
    })?;
    keys.fixed("is_causal", "true", |value| value == true)
}

fn head_width(hidden: usize, heads: usize) -> Result<usize, String> {
    match hidden.is_multiple_of(heads) {
        true => Ok(hidden / heads),
        false => Err(format!(
            "{heads} heads do not divide a hidden size of {hidden}"
        )),
    }
}

fn gpt2(keys: Keys) -> Result<Transformer, String> {
    let hidden = keys.size(&["hidden_size", "n_embd"], 768)?;
    let heads = keys.size(&["num_attention_heads", "n_head"], 12)?;
    let head_width = head_width(hidden, heads)?;
    keys.fixed("num_key_value_heads", "the number of heads", |value| {
        value == heads
    })?;
    let functions = [
        ("gelu_new", NonlinearityKind::GeluTanh),
        ("gelu_pytorch_tanh", NonlinearityKind::GeluTanh),
        ("gelu_fast", NonlinearityKind::GeluTanh),
        ("gelu", NonlinearityKind::Gelu),
    ];
    let nonlinearity = keys.choice(&["activation_function"], &functions)?;
    Ok(Transformer {
        family: Family::Gpt2,
        decoders: keys.size(&["num_hidden_layers", "n_layer"], 12)?,
        hidden,
        heads,
        kv_heads: heads,
        head_width,
        ffn: keys.size(&["n_inner"], 4 * hidden)?,
        vocabulary: keys.size(&["vocab_size"], 50257)?,
        context: keys.size(&["max_position_embeddings", "n_positions"], 1024)?,
        eps: keys.real("layer_norm_epsilon")?.unwrap_or(1e-5),
        scale: match keys.switch("scale_attn_weights", true)? {
            true => (head_width as f32).sqrt().recip(),
            false => 1.0,
        },
        nonlinearity: nonlinearity.unwrap_or(NonlinearityKind::GeluTanh),
        rope: None,
        has_attention_bias: true,
        has_ffn_bias: true,
        is_tied: keys.switch("tie_word_embeddings", true)?,
        padding_token: None,
        deviation: keys.real("initializer_range")?.unwrap_or(0.02),
    })
}

fn llama(keys: Keys) -> Result<Transformer, String> {
    let hidden = keys.size(&["hidden_size"], 4096)?;
    let heads = keys.size(&["num_attention_heads"], 32)?;
    let kv_heads = keys.size(&["num_key_value_heads"], heads)?;
    let head_width = match keys.size(&["head_dim"], 0)? {
        0 => head_width(hidden, heads)?,
        given => given,
    };
    if !heads.is_multiple_of(kv_heads) {
        return Err(format!(
            "`num_key_value_heads`, {kv_heads}, does not divide the {heads} heads"
        ));
    }
    if head_width % 2 == 1 {
        return Err(format!(
            "rotary positions need an even `head_dim`, and it is {head_width}"
        ));
    }
    keys.choice(&["hidden_act"], &[("silu", ()), ("swish", ())])?;
    let vocabulary = keys.size(&["vocab_size"], 32000)?;
    // As in PyTorch, a negative one counts from the end.
    let token = |value: &Value| {
        let (token, count) = (value.as_i64()?, vocabulary as i64);
        (-count..count)
            .contains(&token)
            .then(|| token.rem_euclid(count) as usize)
    };
    Ok(Transformer {
        family: Family::Llama,
        decoders: keys.size(&["num_hidden_layers"], 32)?,
        hidden,
        heads,
        kv_heads,
        head_width,
        ffn: keys.size(&["intermediate_size"], 11008)?,
        vocabulary,
        context: keys.size(&["max_position_embeddings"], 2048)?,
        eps: keys.real("rms_norm_eps")?.unwrap_or(1e-6),
        scale: (head_width as f32).sqrt().recip(),
        nonlinearity: NonlinearityKind::SwiGlu,
        rope: Some(rope(keys, head_width)?),
        has_attention_bias: keys.switch("attention_bias", false)?,
        has_ffn_bias: keys.switch("mlp_bias", false)?,
        is_tied: keys.switch("tie_word_embeddings", false)?,
        padding_token: keys.get(&["pad_token_id"], "a token of the vocabulary", token)?,
        deviation: keys.real("initializer_range")?.unwrap_or(0.02),
    })
}

/// `transformers` 4 has `rope_theta` beside `rope_scaling`, and 5 has all in `rope_parameters`.
fn rope(keys: Keys, head_width: usize) -> Result<Rope, String> {
    const SECTIONS: [&str; 2] = ["rope_scaling", "rope_parameters"];
    let is_whole = |keys: Keys| {
        keys.fixed("partial_rotary_factor", "1", |value| {
            value.as_f64() == Some(1.0)
        })
    };
    is_whole(keys)?;
    let mut rope = Rope {
        head_width,
        theta: keys.real("rope_theta")?.unwrap_or(10_000.0),
        scaling: None,
    };
    let Some(name) = SECTIONS
        .into_iter()
        .find(|name| keys.0.get(*name).is_some_and(|value| !value.is_null()))
    else {
        return Ok(rope);
    };
    let inner = Keys(
        keys.get(&[name], "an object", Value::as_object)?
            .unwrap_or(keys.0),
    );
    let mut read = || {
        is_whole(inner)?;
        rope.theta = inner.real("rope_theta")?.unwrap_or(rope.theta);
        let kinds = [("default", false), ("llama3", true)];
        if inner.choice(&["rope_type", "type"], &kinds)? == Some(true) {
            let needed = |name| inner.real(name)?.ok_or(format!("`{name}` is missing"));
            let scaling = Llama3Scaling {
                factor: needed("factor")?,
                low_freq_factor: needed("low_freq_factor")?,
                high_freq_factor: needed("high_freq_factor")?,
                original_context: needed("original_max_position_embeddings")? as usize,
            };
            if scaling.high_freq_factor <= scaling.low_freq_factor {
                return Err("`high_freq_factor` must be above `low_freq_factor`".to_owned());
            }
            rope.scaling = Some(scaling);
        }
        Ok(())
    };
    read().map_err(|cause| format!("in `{name}`, {cause}"))?;
    Ok(rope)
}

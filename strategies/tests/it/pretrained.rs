//! Hugging Face's configs and folders, and files of tokens.

use std::path::{Path, PathBuf};

use dmlbench_strategies::model::Model;
use dmlbench_strategies::{check, weights};

use crate::runs::{model, options, run};
use crate::transformers::{FIXTURES, MODELS};

fn load(path: &Path, model: &Model) -> Result<Vec<f32>, String> {
    let mut values = vec![0.0; model.parameters()];
    let loaded = weights::load(path, model, 0..model.depth(), &mut values);
    loaded.map(|()| values).map_err(|error| error.to_string())
}

#[test]
fn presets_have_the_published_sizes() {
    for (name, parameters) in [
        ("gpt2-xl", 1_557_611_200),
        ("llama2-7b", 6_738_415_616),
        ("Llama-3-8B", 8_030_261_248),
        ("llama3-70b", 70_553_706_496),
        ("llama3.1-405b", 405_853_388_800),
        ("llama3.2-1b", 1_235_814_400),
        ("gpt2:layers=6", 81_912_576),
    ] {
        assert_eq!(model(name).parameters(), parameters, "{name}");
    }
}

#[test]
fn what_is_not_computed_is_refused_by_its_key() {
    for (family, entry, key) in [
        ("mistral", r#""vocab_size": 8"#, "`model_type`"),
        ("llama", r#""hidden_act": "gelu""#, "`hidden_act`"),
        (
            "llama",
            r#""rope_scaling": {"type": "linear", "factor": 2}"#,
            "`rope_scaling`",
        ),
        (
            "llama",
            r#""rope_parameters": {"rope_type": "yarn"}"#,
            "`rope_type`",
        ),
        (
            "llama",
            r#""rope_scaling": {"rope_type": "llama3"}"#,
            "`factor`",
        ),
        ("llama", r#""sliding_window": 4096"#, "`sliding_window`"),
        (
            "llama",
            r#""partial_rotary_factor": 0.5"#,
            "`partial_rotary_factor`",
        ),
        (
            "llama",
            r#""quantization_config": {"bits": 4}"#,
            "`quantization_config`",
        ),
        (
            "llama",
            r#""num_key_value_heads": 5"#,
            "`num_key_value_heads`",
        ),
        ("llama", r#""hidden_size": "4096""#, "`hidden_size`"),
        (
            "llama",
            r#""num_hidden_layers": 1e9"#,
            "`num_hidden_layers`",
        ),
        (
            "gpt2",
            r#""architectures": ["GPT2ForSequenceClassification"]"#,
            "`architectures`",
        ),
        (
            "gpt2",
            r#""scale_attn_by_inverse_layer_idx": true"#,
            "`scale_attn_by_inverse_layer_idx`",
        ),
        (
            "gpt2",
            r#""add_cross_attention": true"#,
            "`add_cross_attention`",
        ),
        (
            "gpt2",
            r#""activation_function": "relu""#,
            "`activation_function`",
        ),
    ] {
        let config = format!(r#"{{"model_type": "{family}", {entry}}}"#);
        let refusal = config.parse::<Model>().unwrap_err().to_string();
        assert!(refusal.contains(key), "{config}: {refusal}");
    }
    let with_dropout = model(r#"{"model_type": "gpt2", "attn_pdrop": 0, "pruned_heads": {}}"#);
    assert_eq!(with_dropout.ignored_keys(), ["embd_pdrop", "resid_pdrop"]);
}

#[test]
fn a_folder_is_written_with_the_names_and_shapes_that_were_read() {
    let tensors = |path: &Path| {
        let bytes = std::fs::read(path).unwrap();
        let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        let all = file.iter().map(|(name, tensor)| {
            (
                name.to_owned(),
                (tensor.shape().to_vec(), tensor.data().to_vec()),
            )
        });
        std::collections::BTreeMap::from_iter(all)
    };
    for (name, _) in MODELS {
        let (folder, original) = (
            tempfile::tempdir().unwrap(),
            model(&format!("{FIXTURES}/{name}")),
        );
        let (source, saved) = (
            format!("{FIXTURES}/{name}-trained.safetensors"),
            folder.path().join("new/"),
        );
        weights::save(
            &saved,
            &original,
            &load(source.as_ref(), &original).unwrap(),
        )
        .unwrap();
        assert!(
            tensors(&saved.join("model.safetensors")) == tensors(source.as_ref()),
            "{name}"
        );
        load(&saved, &model(&saved.display().to_string())).unwrap();
        let other = format!("--model gpt2:layers=1 --save {}", saved.display());
        assert!(
            check(&options(&other), 1)
                .unwrap_err()
                .to_string()
                .contains("another model's")
        );
    }
}

#[test]
fn saving_into_a_folder_replaces_its_weights_and_not_its_config() {
    let within = |folder: &Path| {
        let replaced = weights::replaced_by_saving(folder);
        let name = |file: &PathBuf| file.strip_prefix(folder).unwrap().display().to_string();
        Vec::from_iter(replaced.iter().map(name))
    };
    let (empty, fixtures) = (tempfile::tempdir().unwrap(), Path::new(FIXTURES));
    assert_eq!(within(empty.path()), ["", "model.safetensors"]);
    assert_eq!(within(&fixtures.join("gpt2")), ["", "model.safetensors"]);
    let shards = [1, 2, 3].map(|shard| format!("model-0000{shard}-of-00003.safetensors"));
    assert_eq!(within(&fixtures.join("llama"))[2..], shards);
    assert_eq!(within(&fixtures.join("gpt2/model.safetensors")), [""]);
}

#[test]
fn weights_of_another_shape_are_refused_by_a_tensors_name() {
    let file = Path::new(FIXTURES).join("gpt2");
    for (change, cause) in [
        ("layers=2", "no place for `transformer.h.2."),
        (
            "layers=4",
            "`transformer.h.3.attn.c_attn.weight` is missing",
        ),
        ("layers=3,tied=false", "`lm_head.weight` is missing"),
    ] {
        let other = model(&format!(
            "gpt:hidden=18,heads=6,ffn=19,context=13,vocab=37,{change}"
        ));
        let refusal = load(&file, &other).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

#[test]
fn text_is_its_bytes_and_bad_tokens_are_refused() {
    let (file, text) = (
        tempfile::NamedTempFile::new().unwrap(),
        "so much depends upon".as_bytes(),
    );
    let flags = format!(
        "--model gpt:layers=1,hidden=4,heads=1,vocab=128 --sequence 4 --batch 3 --data {}",
        file.path().display()
    );
    let trained = |bytes: &[u8]| {
        std::fs::write(file.path(), bytes).unwrap();
        run(1, &flags).weights
    };
    let wide = Vec::from_iter(text.iter().flat_map(|&byte| i64::from(byte).to_be_bytes()));
    assert_eq!(trained(text), trained(&npy(">i8", "(20,)", &wide)));
    for (bytes, cause) in [
        (npy("<f4", "(5,)", text), "token ids are integers"),
        (npy("|u1", "(4, 5)", text), "shape is [4, 5]"),
        (npy("|u1", "(99,)", text), "at token 20"),
        (
            npy("|i1", "(9,)", &[1, 2, 255, 1, 1, 1, 1, 1, 1]),
            "token 2 is -1",
        ),
        (npy("|u1", &"(".repeat(900), text), "its header"),
        (
            "naïve".into(),
            "token 2 is 195, and the model's vocabulary is 0 to 127",
        ),
        (b"a\0b\0c\0".into(), "zero bytes"),
        (b"abcd".into(), "a sample needs 5"),
    ] {
        std::fs::write(file.path(), bytes).unwrap();
        let refusal = check(&options(&flags), 1).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

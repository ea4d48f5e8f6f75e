//! Initial weights and safetensors files.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use dmlbench_strategies::model::Model;
use dmlbench_strategies::{check, weights};
use safetensors::SafeTensors;

use crate::runs::{initial, options, run_with};

const CNN: &str =
    "input 2x4x4; conv 3x3 pad 1, 3 channels; relu; maxpool 2; dense 5; relu; dense 2";

#[test]
fn a_stage_gets_its_part_of_the_same_weights() {
    let model: Model = CNN.parse().unwrap();
    let (whole, range) = (initial(&model, 7), model.parameter_range(1..3));
    assert_ne!(whole, initial(&model, 8));
    let mut part = vec![0.0; range.len()];
    weights::initial(&model, 7, 1..3, &mut part);
    assert_eq!(part, whole[range.clone()]);

    let file = tempfile::NamedTempFile::new().unwrap();
    weights::save(file.path(), &model, &whole).unwrap();
    part.fill(0.0);
    weights::load(file.path(), &model, 1..3, &mut part).unwrap();
    assert_eq!(part, whole[range]);
}

#[test]
fn files_have_the_names_and_layout_of_pytorch() {
    let model: Model = CNN.parse().unwrap();
    let mut values: Vec<f32> = (0..model.parameters()).map(|index| index as f32).collect();
    weights::from_pytorch(&model, &mut values);
    assert_eq!(values[..4], [0.0, 9.0, 1.0, 10.0]);
    let file = tempfile::NamedTempFile::new().unwrap();
    weights::save(file.path(), &model, &values).unwrap();
    let bytes = std::fs::read(file.path()).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let listed: [(&str, &[usize]); 6] = [
        ("0.weight", &[3, 2, 3, 3]),
        ("0.bias", &[3]),
        ("4.weight", &[5, 12]),
        ("4.bias", &[5]),
        ("6.weight", &[2, 5]),
        ("6.bias", &[2]),
    ];
    let mut stored = Vec::new();
    for (name, shape) in listed {
        let tensor = tensors.tensor(name).unwrap();
        assert_eq!(tensor.shape(), shape);
        stored.extend(
            tensor
                .data()
                .as_chunks()
                .0
                .iter()
                .map(|&b| f32::from_le_bytes(b) as usize),
        );
    }
    assert!(stored.into_iter().eq(0..model.parameters()));
}

#[test]
fn wrong_files_are_refused_with_the_cause() {
    let refusal = |path: &Path, model: &str| {
        let mut options = options(&format!("--model {model}"));
        options.init = Some(path.into());
        check(&options, 1).unwrap_err().to_string()
    };
    let (model, folder) = ("mlp:3-4-2".parse().unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("w.safetensors");
    weights::save(&path, &model, &initial(&model, 0)).unwrap();
    assert!(refusal(&path, "mlp:3-5-2").contains("`0.weight` has shape [4, 3]"));
    assert!(refusal(&path, "mlp:3-2").contains("weights for 2 layers"));
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert!(refusal(&path, "mlp:3-4-2").contains("its header describes"));
    std::fs::write(&path, "PK\x03\x04 a pickle").unwrap();
    assert!(refusal(&path, "mlp:3-4-2").contains("not torch.save"));
    assert!(refusal(folder.path(), "mlp:3-4-2").contains("not a regular file"));
}

#[test]
fn saving_follows_links_and_gives_the_usual_permissions() {
    let (model, folder) = ("mlp:3-2".parse().unwrap(), tempfile::tempdir().unwrap());
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    std::fs::write(&file, "").unwrap();
    symlink(&file, &link).unwrap();
    let mode = || file.metadata().unwrap().permissions().mode();
    let usual = mode();
    weights::save(&link, &model, &initial(&model, 0)).unwrap();
    assert!(link.is_symlink() && file.metadata().unwrap().len() > 0);
    assert_eq!(
        (mode(), folder.path().read_dir().unwrap().count()),
        (usual, 2)
    );
}

#[test]
fn an_output_replaces_only_a_file_of_its_own_kind() {
    let folder = tempfile::tempdir().unwrap();
    let [data, state, trained, lost] =
        ["data", "state", "trained", "no/folder"].map(|name| folder.path().join(name));
    std::fs::write(&data, "1,2,0\n").unwrap();
    let mut first = options("");
    weights::save(&trained, &first.model, &initial(&first.model, 0)).unwrap();
    first.checkpoint = Some(state.clone());
    run_with(1, first);
    let verdict = |save: &Path, checkpoint: &Path| {
        let mut options = options("");
        (options.save, options.checkpoint) = (Some(save.into()), Some(checkpoint.into()));
        check(&options, 1).map_err(|error| error.to_string())
    };
    verdict(&trained, &state).unwrap();
    for (save, checkpoint, cause) in [
        (&data, &state, "is not a file of weights"),
        (&state, &trained, "is not a file of weights"),
        (&trained, &data, "is not a checkpoint"),
        (&trained, &trained, "a file each"),
        (&lost, &state, "cannot write in its folder"),
    ] {
        let message = verdict(save, checkpoint).unwrap_err();
        assert!(message.contains(cause), "{message} lacks {cause}");
    }
}

//! `TAPP_RECORD=1 cargo lab test recordings` makes these files anew.

use serde_json::Value;
use tapp_sim::recording::{check_machine, check_model};

fn recordings() -> Vec<Vec<Value>> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/recordings")).unwrap();
    let read =
        |path| std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let recordings: Vec<_> = files.map(|file| read(file.unwrap().path())).collect();
    assert_eq!(recordings.len(), 4);
    recordings
}

#[test]
fn state_machine_follows_a_real_kubelet() {
    recordings().iter().for_each(|frames| check_machine(frames));
}

#[test]
fn the_model_behaves_like_a_real_kubelet() {
    recordings().iter().for_each(|frames| check_model(frames));
}

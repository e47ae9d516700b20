import runpy

import pytest

from hibernate.redact import detect


def score(folder, name):
    return runpy.run_path(str(folder / "score.py"))["run"](folder / f"{name}_dev.jsonl", detect)


# nano leaves many real values unlabelled, which caps its precision.
@pytest.mark.parametrize(("name", "recall", "precision"), [("synth", 85, 95), ("nano", 80, 80)])
def test_labelled_sentences(shared_data, name, recall, precision):
    result = score(shared_data, name)
    assert result["types"]["CORE"]["recall_full"] >= recall
    assert result["precision"] >= precision


@pytest.mark.parametrize("name", ["airline", "retail"])
def test_support_conversations_read_one_string_at_a_time(shared_data, name):
    result = score(shared_data, name)
    assert result["types"]["ALL"]["not_full"] < 0.5
    assert result["over_mask"] < 2
    assert result["broken_json"] == 0

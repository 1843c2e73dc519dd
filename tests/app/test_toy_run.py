from tests.support.runs import command, read_json


def test_the_toy_preset_runs_through_to_its_patches_and_report(tmp_path):
    small = {"data.max_rows": 500, "finetune.max_rows": 4000, "concepts.steps": 200}
    small |= {"finetune.sizes.width": 16, "scores.shapley_masks": 0}
    flags = [f"--config.{key}={value}" for key, value in small.items()]
    assert command("train", "--config=toy", f"--workdir={tmp_path}", *flags) == 0
    assert 0.75 < read_json(tmp_path / "metrics.json")["recovery"] <= 1, "chance is near 0.55"
    assert (tmp_path / "patches.png").read_bytes().startswith(b"\x89PNG")
    assert "image/png;base64" in (tmp_path / "report.html").read_text(encoding="utf-8")

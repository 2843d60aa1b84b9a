"""Sweeps, their table, and a run that ends by its budget of tokens."""

import json

import pytest
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

from care import ablate, train
from care.ablation import results, sweep
from care.config_file import load_config
from care.data import generate
from care.errors import InputError
from care.verifiers import verify

QUICK = ["cold_start.steps=3", "sampling.max_tokens=4", "data.prompts_per_step=2", "run.max_decoded_tokens=150"]
QUICK += [f"{key}=generated:tiles,pictures=4" for key in ("data.train", "data.val", "cold_start.data")]


def write(file, **settings):
    file.write_text(yaml.safe_dump(settings, sort_keys=False))
    return str(file)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_the_lab_configs_differ_only_in_the_method_and_its_rate():
    def rest(name):
        config = load_config(f"lab/{name}")
        assert config.method == type(config.method)(name=name)
        return config.model_dump(exclude={"method": True, "run": {"dir"}, "optim": {"lr"}})

    assert rest("care") == rest("grpo") == rest("dapo") == rest("gspo")


def test_the_lab_tasks_traces_add_up_and_its_mistakes_do_not():
    problems = [*generate("tiles", "train", 100, seed=0), *generate("easy_tiles", "train", 100, seed=0)]
    assert {problem.extra["kind"] for problem in problems} == {"one", "two", "three", "four", "five"}
    for problem in problems:
        tiles = problem.images[0].args[0]
        assert int(problem.answer) == sum(tiles[colour] for colour in problem.question[4:-1].split())
        assert problem.reasoning.endswith(f" makes {problem.answer}.")
        assert not problem.mistake or not verify(problem.mistake.split()[-1], problem.answer).correct


@pytest.mark.parametrize("file", sorted(sweep.BUNDLED.glob("*.yaml")), ids=lambda file: file.stem)
def test_bundled_sweeps_have_one_cold_start_a_seed(file, tmp_path):
    plan = sweep.read_sweep(file.stem)
    jobs = sweep.jobs(plan, tmp_path, [])
    assert sum(job.is_cold_start for job in jobs) <= len(plan.seeds)
    assert sum(not job.is_cold_start for job in jobs) == len(plan.seeds) * len(plan.variants)


def test_a_budget_of_tokens_ends_a_run_and_a_larger_one_goes_on(tmp_path):
    command = ["--config", "lab/grpo", f"run.dir={tmp_path}", *QUICK]
    for budget in (150, 150, 300):
        train.main([*command, f"run.max_decoded_tokens={budget}"])
        *earlier, last = lines(tmp_path / "metrics.jsonl")
        spent = sum(line["decoded_tokens"] for line in earlier)
        assert spent < budget <= spent + last["decoded_tokens"] == last["total_decoded_tokens"]
        assert (
            "val_accuracy" in last and json.loads((tmp_path / "run.json").read_text())["exported_step"] == last["step"]
        )


def test_a_sweep_shares_its_cold_start_resumes_and_names_a_failure(tmp_path, capsys):
    (tmp_path / "r.py").write_text("def f(response, row):\n    return len(response), len(response) % 2\n")
    settings = [*QUICK, f"reward.function={tmp_path}/r.py:f"]
    variants = {"grpo": {"config": "lab/grpo"}, "care": {"config": "lab/care", "against": "grpo"}}
    command = ["--sweep", write(tmp_path / "s.yaml", seeds=[3], variants=variants), "--out", str(tmp_path), *settings]
    ablate.main(command)
    assert len(list(tmp_path.glob("cold-starts/*"))) == 1 and (tmp_path / "curves.png").stat().st_size

    train.main(["--config", "lab/care", f"run.dir={tmp_path / 'alone'}", "run.seed=3", *settings])
    alone, swept = (load_file(tmp_path / run / "model/model.safetensors") for run in ("alone", "runs/care/seed-3"))
    assert_close(swept, alone, atol=1e-5, rtol=0)

    capsys.readouterr()
    ablate.main(command)
    assert "3 of 3 runs are already done" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"a run failed: .*optim\.lr was .* and is now 0\.5.*train\.log"):
        ablate.main([*command, "optim.lr=0.5"])


def test_the_table_pairs_seeds_and_finds_where_a_curve_matches(tmp_path):
    finals = {"base": [0.5, 0.7, 0.6], "new": [0.62, 0.8, 0.68, 0.1]}
    for name, own in finals.items():
        for seed, final in enumerate(own):
            (folder := sweep.run_folder(tmp_path, name, seed)).mkdir(parents=True)
            write(folder / "config.yaml", method={"name": "grpo"})
            (folder / "finished.json").touch()
            steps = [
                {
                    "step": step,
                    "val_accuracy": value,
                    "decoded_tokens": 100 * bool(step),
                    "seconds": bool(step) * len(own),
                }
                for step, value in enumerate([0.2, final - 0.05, final])
            ]
            (folder / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
    variants = {"base": {"config": "tiny", "against": "new"}, "new": {"config": "tiny", "against": "base"}}
    table = results.write_results(sweep.Sweep(seeds=range(5), variants=variants), tmp_path)
    base, new = ([cell.strip() for cell in row.split("|")[1:9]] for row in table.splitlines()[2:])
    # The gains are 12, 10 and 8, and t is 4.303. Half of its steps, each 4/3 as long, take it past 60.
    assert new[:2] + new[4:] == ["new", "4", "base", "+10.0 ± 5.0", "50%", "67%"]
    assert base == ["base", "3", "20.0", "60.0 ± 24.8", "new", "-10.0 ± 5.0", "never", "never"]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"a": {"config": "tiny", "against": "b"}}, "there is no variant 'b'"),
        ({"../a": {"config": "tiny"}}, "should match pattern"),
        ({"a": {"config": "tiny", "sets": []}}, "variants.a.sets: Extra inputs"),
        ({"a": {"config": "tiny", "set": ["optim.lrr=1"]}}, "the variant a: .*nearest valid one is optim.lr"),
        ({"a": {"config": "tiny", "set": ["data.val=null"]}}, "set data.val"),
    ],
)
def test_a_bad_sweep_is_named_before_anything_runs(tmp_path, variants, message):
    with pytest.raises(InputError, match=message):
        sweep.jobs(sweep.read_sweep(write(tmp_path / "s.yaml", seeds=[0], variants=variants)), tmp_path, [])

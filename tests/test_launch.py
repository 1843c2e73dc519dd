"""The cluster scripts, by their dry runs and against stand-ins for Slurm's commands."""

import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

LAUNCH = Path(__file__).parents[1] / "launch"
FLAGS = ["--config=imdb", "--workdir=my runs/{}"]


def launch(script, *arguments, **environment):
    command = [LAUNCH / script, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def stand_ins(folder, **bodies):
    """Writes commands that take the place of real ones. Returns a PATH that finds them first."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, body in bodies.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("nvidia_smi", "installed", "given", "extra"),
    [
        ("exit 9", "", "", ""),
        ("echo 580.65.06, 9.0; echo 580.65.06, 12.0", "", "", "cuda"),
        ("echo 550.54.15, 8.0", "", "", "cuda12"),
        ("echo 580.65.06, 7.0", "", "", "cuda12"),
        ("echo 580.65.06, 9.0", "jax_cuda12_plugin", "", "cuda12"),
        ("echo 580.65.06, 9.0", "", "cpu", ""),
    ],
)
def test_the_local_script_installs_the_build_for_the_gpu(
    tmp_path, nvidia_smi, installed, given, extra
):
    commands = {"nvidia-smi": nvidia_smi, "python": 'echo "$@"', "pip": "", "hiconcept": ""}
    path = stand_ins(tmp_path / "bin", **commands)
    (tmp_path / "lib/python3.12/site-packages" / installed).mkdir(parents=True)
    environment = {"PATH": path, "HICONCEPT_VENV": str(tmp_path), "HICONCEPT_ACCELERATOR": given}
    first, second = (launch("local.sh", *FLAGS, **environment).stderr for _ in range(2))
    assert first.startswith("Installing into") and first.count("\n") == 1 and not second
    assert (tmp_path / "install.log").read_text().endswith(f"[demo{extra and ','}{extra}]\n")
    project = tomllib.loads((LAUNCH.parent / "pyproject.toml").read_text("utf-8"))["project"]
    assert extra in {"", *project["optional-dependencies"]}


def test_an_environment_is_installed_again_only_for_another_checkout(tmp_path):
    path = stand_ins(tmp_path / "bin", python="", pip="", hiconcept="")
    other = shutil.copytree(LAUNCH, tmp_path / "other/launch")
    for name in ("pyproject.toml", "setup.py"):
        shutil.copy(LAUNCH.parent / name, other.parent)
    scripts = ["local.sh", "../tests/run.sh", "local.sh", other / "local.sh", "local.sh"]
    logs = [launch(script, PATH=path, HICONCEPT_VENV=str(tmp_path)).stderr for script in scripts]
    assert ["Installing" in log for log in logs] == [True, True, False, True, True]


def test_a_failed_install_shows_its_log_and_is_tried_again(tmp_path):
    path = stand_ins(tmp_path / "bin", python="echo no such package; exit 1", pip="", hiconcept="")
    for _ in range(2):
        done = launch("local.sh", *FLAGS, PATH=path, HICONCEPT_VENV=str(tmp_path))
        assert done.returncode == 2 and "no such package" in done.stderr


def test_slurm_asks_for_a_task_for_each_gpu_and_an_array():
    words = shlex.split(
        launch("slurm.sh", "--dry-run", *FLAGS, NODES="2", GPUS="4", SWEEP="a b c").stdout
    )
    assert {"sbatch", "--nodes=2", "--ntasks-per-node=4", "--array=0-2"} <= set(words)
    assert words[-4:] == ["train", *FLAGS, "--config.hosts.join=true"]


def test_a_slurm_job_near_its_limit_stops_its_step_and_is_requeued(tmp_path):
    commands = {
        "srun": 'echo "$@"; trap "echo saved; exit 143" TERM; echo $$ >"$STEP"; kill -USR1 $PPID\n'
        "for _ in $(seq 100); do sleep 0.05; done",
        "scancel": 'kill -TERM "$(cat "$STEP")"',
        "scontrol": 'echo "$@"',
    }
    slurm = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1", "SWEEP": "a b c"}
    slurm |= {"SLURM_CPUS_PER_TASK": "6"}
    paths = {"PATH": stand_ins(tmp_path, **commands), "STEP": str(tmp_path / "step")}
    assert launch("slurm_job.sh", "train", *FLAGS, **slurm, **paths).stdout.splitlines() == [
        "--cpus-per-task=6 hiconcept train --config=imdb --workdir=my runs/b",
        "saved",
        "requeue 7_1",
    ]


def test_the_tpu_command_survives_two_shells():
    lines = launch("tpu.sh", "--dry-run", "compare", *FLAGS, TPU_NAME="t", ZONE="z").stdout
    remote = shlex.split(lines.splitlines()[-1])[-1].removeprefix("--command=")
    assert shlex.split(remote)[1:] == ["compare", *FLAGS, "--config.hosts.join=true"]
    assert "Set TPU_NAME" in launch("tpu.sh", "--dry-run", *FLAGS, TPU_NAME="").stderr


def test_kubernetes_hosts_find_host_zero_through_the_service():
    printed = launch(
        "kubernetes.sh", "--dry-run", *FLAGS, IMAGE="i", CLAIM="c", HOSTS="3", NAME="n"
    )
    service, job = yaml.safe_load_all(printed.stdout)
    pod = job["spec"]["template"]["spec"]
    assert job["spec"]["completions"] == 3 and pod["subdomain"] == service["metadata"]["name"]
    assert pod["containers"][0]["args"][:3] == ["train", *FLAGS]
    assert "--config.hosts.coordinator=n-0.n:8476" in pod["containers"][0]["args"]


def kubernetes_job(**environment):
    given = {"IMAGE": "i", "CLAIM": "c", "NAME": "", "HF_SECRET": ""} | environment
    return list(yaml.safe_load_all(launch("kubernetes.sh", "--dry-run", *FLAGS, **given).stdout))[1]


def test_each_kubernetes_job_has_a_valid_name_of_its_own():
    first, second = (kubernetes_job()["metadata"]["name"] for _ in range(2))
    assert first != second and re.fullmatch(r"[a-z][a-z0-9-]{0,55}[a-z0-9]", first)


def test_a_pod_gets_shared_memory_the_driver_and_a_token_by_reference():
    def pod_of(job):
        pod = job["spec"]["template"]["spec"]
        return pod, {entry.pop("name"): entry for entry in pod["containers"][0]["env"]}

    assert "HF_TOKEN" not in pod_of(kubernetes_job(HF_TOKEN="private"))[1]
    pod, variables = pod_of(kubernetes_job(HF_SECRET="s", HF_TOKEN="private"))
    reference = {"secretKeyRef": {"name": "s", "key": "HF_TOKEN"}}
    assert variables["HF_TOKEN"] == {"valueFrom": reference}
    assert variables["LD_LIBRARY_PATH"] == {"value": "/usr/local/nvidia/lib64"}
    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in pod["volumes"]


@pytest.mark.parametrize(("name", "final"), [("check", [1, 2]), ("repair", [1, 2]), ("train", [2])])
def test_kubernetes_does_not_retry_a_verdict(name, final):
    printed = launch("kubernetes.sh", "--dry-run", name, *FLAGS, IMAGE="i", CLAIM="c")
    rule = list(yaml.safe_load_all(printed.stdout))[1]["spec"]["podFailurePolicy"]["rules"][0]
    assert rule["action"] == "FailJob" and rule["onExitCodes"]["values"] == final

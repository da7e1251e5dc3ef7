"""Against a real scheduler and two worker processes, all on 127.0.0.1."""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest
from waiting import until

from magi_fuzz.campaign.run import run
from magi_fuzz.campaign.search_cache import SearchCache
from magi_fuzz.search.orders import SearchResult
from magi_fuzz.settings import load_settings
from magi_fuzz.trial.tally import Tally
from magi_fuzz.workers.cluster import agent, shipping
from magi_fuzz.workers.cluster.coordinator import Cluster, RemoteHost


@contextlib.contextmanager
def dask(folder, *arguments, program=(sys.executable, "-m", "dask")):
    line = [*program, *arguments, "--host", "127.0.0.1", "--scheduler-file", "scheduler.json"]
    line += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with psutil.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def test_a_campaign_on_a_cluster(project, command, tmp_path_factory, monkeypatch):
    """One test, since each cluster takes seconds to start."""
    import distributed

    folder, outside = tmp_path_factory.mktemp("cluster"), tmp_path_factory.mktemp("outside")
    (outside / "helper.py").write_text((project / "planted.py").read_text())
    (outside / "mine.py").write_text("import helper\n\ndef run(graph):\n    helper.dtype(graph)\n")
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask(folder, "scheduler", "--port", "0"))
        doomed = stack.enter_context(dask(folder, "worker", "--nthreads", "1", "--no-nanny"))
        stack.enter_context(dask(folder, "worker", "--nthreads", "1"))
        client = stack.enter_context(distributed.Client(scheduler_file=folder / "scheduler.json", set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        address = client.scheduler.address

        with monkeypatch.context() as patch:
            ours = agent.versions() | {"torch": "2.0.1"}
            patch.setattr(agent, "versions", lambda: ours)
            result = command(f"run --cluster {address}")
        assert (result.code, "and this machine has 2.0.1" in result.err) == (2, True)
        result = command(f"run --cluster {address} --device cuda")
        assert (result.code, "--resources GPU=N" in result.err) == (2, True)

        killed = []

        def kill_one(progress):
            if not killed and progress.workers == 2 and progress.index.failing(drafts=False):
                killed.append((progress.total.cases, doomed.children(recursive=True)))
                for specs in (outside / "mine.py", project / "planted.py"):  # so the workers can have only their copies
                    specs.rename(specs.with_suffix(".away"))
                doomed.kill()

        flags = {"pass": [f"{outside}/mine.py:run", "planted.py:sound"], "stage": "dynamo", "backend": "eager"}
        progress = run(load_settings(flags | {"cluster": address, "cases": 400, "seed": 1}), kill_one)
    ((cases_by_then, children),) = killed
    assert (progress.exit_code, cases_by_then < progress.total.cases == 400) == (1, True)
    assert any("was lost" in note for note in progress.notes)
    until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children), 10)

    for file in (outside / "mine.away", project / "planted.away"):
        file.rename(file.with_suffix(".py"))
    (path,) = (project / "corpus").rglob("dtype-*.json")
    assert json.loads(path.read_text())["target"] == [f"{outside}/mine.py:run"]
    assert f"load('{outside}/mine.py'" in path.with_suffix(".py").read_text()
    assert set(progress.sources) >= {str(project / "planted.py")}
    assert command("replay").code == 1


def test_a_silent_worker_holds_up_no_other(tmp_path):
    """It goes silent with a result for each of its slots still to be fetched."""
    import distributed

    with contextlib.ExitStack() as stack:
        stack.enter_context(dask(tmp_path, "scheduler", "--port", "0"))
        workers = [stack.enter_context(dask(tmp_path, "worker", "--nthreads", "1", "--no-nanny")) for _ in range(2)]
        client = stack.enter_context(
            distributed.Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False)
        )
        client.wait_for_workers(2, timeout=120)
        addresses = {pid: address for address, pid in client.run(os.getpid).items()}
        silent, healthy = (RemoteHost(client, addresses[each.pid], 8, 0, "cpu") for each in workers)
        futures = [silent.submit(abs, -number) for number in range(8)]
        until(lambda: all(each.done() for each in futures), 30)
        slots = stack.enter_context(ThreadPoolExecutor(len(futures)))
        workers[0].suspend()
        stack.callback(workers[0].resume)
        for future in futures:
            slots.submit(silent.outcome, future)
            time.sleep(0.05)  # so that each fetch is a request of its own
        assert healthy.ask(abs, -1) == 1
        assert not any(each.is_lost for each in (silent, healthy))
        with pytest.raises(ValueError, match="invalid literal"):
            healthy.ask(int, "a task's own error")


def test_the_containers_of_the_kubernetes_recipe_start(repository, tmp_path, monkeypatch):
    """The recipe runs with the real `make_cluster_spec`. Processes on this machine stand in for its pods."""
    import distributed

    operator = pytest.importorskip("dask_kubernetes.operator")
    seen = {}

    @contextlib.contextmanager
    def cluster(custom_cluster_spec):
        with contextlib.ExitStack() as stack:
            for role, more in (("scheduler", ["--port", "0"]), ("worker", [])):
                (seen[role],) = custom_cluster_spec["spec"][role]["spec"]["containers"]
                program, *arguments = seen[role]["args"]
                stack.enter_context(
                    dask(tmp_path, *arguments, *more, program=[f"{sysconfig.get_path('scripts')}/{program}"])
                )
            until((tmp_path / "scheduler.json").exists, 60)
            client = stack.enter_context(
                distributed.Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False)
            )
            yield SimpleNamespace(
                scheduler_address=client.scheduler.address,
                wait_for_workers=partial(client.wait_for_workers, timeout=60),
            )
            seen["info"] = info = client.scheduler_info()
            probe = HTTPConnection("127.0.0.1", info["services"]["dashboard"], timeout=10)
            probe.request("GET", seen["scheduler"]["readinessProbe"]["httpGet"]["path"])
            assert probe.getresponse().status == 200

    monkeypatch.setattr(operator, "KubeCluster", cluster)
    launcher = SimpleNamespace(run=lambda line: seen.update(line=line) or subprocess.CompletedProcess(line, 1))
    recipe = re.search(r"## Kubernetes.*?```python\n(.*?)```", (repository / "docs/cluster.md").read_text(), re.DOTALL)
    with pytest.raises(SystemExit, match="1"):
        exec(recipe[1].replace("import subprocess", ""), {"subprocess": launcher})
    (worker,) = seen["info"]["workers"].values()
    assert (worker["nthreads"], worker["resources"]) == (4, {"GPU": 1})
    assert seen["line"][:4] == ["magi-fuzz", "run", "--cluster", seen["info"]["address"]]


def test_no_scheduler_is_a_clear_error(project, command):
    result = command("run --cluster nonsense://127.0.0.1:1")
    assert (result.code, "cannot reach the Dask scheduler" in result.err) == (2, True)


@pytest.mark.parametrize(("device", "used"), [("auto", {"a": 2}), ("cuda", {"a": 2}), ("cpu", {"a": 0, "b": 0})])
def test_gpus_are_worker_resources(project, monkeypatch, device, used):
    monkeypatch.setattr(Cluster, "_watch", lambda self: None)
    workers = {"a": {"resources": {"GPU": 2}}, "b": {"resources": {}}}
    assert Cluster(load_settings({"device": device}))._gpus_of(workers) == used


def test_a_host_spreads_its_slots_over_its_own_gpus():
    assert RemoteHost(None, "a", 16, 2, "auto").seats(("cuda:0",), None) == ["cuda:0", "cuda:1"] * 4
    assert RemoteHost(None, "a", 3, 0, "auto").device("auto") == "cpu"


def test_environments_and_compiled_packages_are_not_sent(project):
    for name in ("env/pyvenv.cfg", "env/a.py", "built/__init__.py", "built/_C.so", "plain/__init__.py", "secret.txt"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    sent = {os.path.relpath(name) for name in shipping.pack(load_settings({"pass": ["planted.py:dtype"]})).files}
    assert sent == {"planted.py", "unruly.py", "naive_remove_item.py", "plain/__init__.py"}


def test_a_discovery_is_offered_once_to_every_other_slot():
    search_cache = SearchCache(None)
    assert [search_cache.offers("pass", slot) for slot in range(3)] == [()] * 3
    search_cache.learn("pass", 1, SearchResult(Tally(), discovered=("program",)))
    assert [search_cache.offers("pass", slot) for slot in (0, 1, 2, 2)] == [("program",), (), ("program",), ()]

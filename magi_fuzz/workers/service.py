"""The inside of a worker process: the jobs that it does for its parent."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import logging
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch._inductor.config

from magi_fuzz.backends import devices, precision, registry
from magi_fuzz.backends.backend import Backend
from magi_fuzz.backends.vector_probes import remember_probes
from magi_fuzz.corpus.limits import check_size
from magi_fuzz.corpus.script import repro_script
from magi_fuzz.domains import domain_of
from magi_fuzz.domains.domain import Gradients
from magi_fuzz.domains.files.loading import file_spec, graphs_in, import_for_check, programs_in, require_eager
from magi_fuzz.errors import DevicePoisoned, InternalError, UsageError, classified
from magi_fuzz.guards.conditions import Switchboard
from magi_fuzz.guards.records import Attack, Forcing, Survey
from magi_fuzz.guards.search import GuardSearch
from magi_fuzz.oracles.kinds import KINDS
from magi_fuzz.program import placement
from magi_fuzz.program.data import Program, ProgramFile
from magi_fuzz.reduce.explainer import Explainer
from magi_fuzz.reduce.orders import Reduced, ReduceOrder
from magi_fuzz.reduce.reducer import reduce
from magi_fuzz.reduce.regions import failing_region
from magi_fuzz.reduce.stale_state import shortest_history
from magi_fuzz.search.orders import SearchOrder, SearchResult
from magi_fuzz.search.scheduler import Scheduler
from magi_fuzz.search.silence import explain_silence
from magi_fuzz.search.staging import require_right_stage
from magi_fuzz.settings import Settings
from magi_fuzz.stages.importing import NotImportable
from magi_fuzz.targets.loading import define_all_ops, load_pass
from magi_fuzz.targets.reached import Silence
from magi_fuzz.trial.context import Watch, unwatched
from magi_fuzz.trial.contract import contract_of
from magi_fuzz.trial.history import HISTORY
from magi_fuzz.trial.judge import Judge
from magi_fuzz.trial.verdict import Case, EarlierCalls, Explanation, Failure, Phase, Suspect, TargetName, Verdict
from magi_fuzz.workers.heartbeat import Heartbeat
from magi_fuzz.workers.messages import NO_DEVICE, POISONED, Pending, Plan
from magi_fuzz.workers.planning import devices_for, make_plan, versions

# A script compiles up to three times.
_SCRIPT_ALLOWANCE = 300.0


class Service:
    """`announce` is told whose code runs next, and `tell` how a long job is going."""

    def __init__(self, root: Path, announce: Watch = unwatched, tell: Callable[[Pending], None] | None = None) -> None:
        self._root, self._announce, self._tell = root, announce, tell
        self._schedulers: dict[tuple[TargetName, str], Scheduler] = {}
        self._guard_searches: dict[tuple[TargetName, str], GuardSearch] = {}
        self._switchboard = Switchboard()

    def _judge(self, timeout: float, device: str) -> Judge:
        devices.select(device)
        return Judge(self._root, timeout, self._announce)

    def _judge_for(self, case: Case, timeout: float) -> Judge:
        # The case's own modules come before its backend's, or the custom ops of a shared file would not be trusted.
        (judge := self._judge(timeout, case.device)).contract(case)
        return judge

    def _tell_best(self, best: Suspect) -> None:
        if self._tell:
            self._tell(Pending(best))

    def plan(self, settings: Settings, usable: Sequence[str] = ()) -> Plan:
        judge = Judge(self._root, settings.timeout, self._announce)
        return make_plan(replace(settings, root=self._root), usable or devices_for(settings), judge)

    def candidates(self, settings: Settings) -> list[str]:
        return devices_for(settings)

    def free_bytes(self, device: str) -> float:
        return devices.free_bytes(device)

    def devices(self, asked: str) -> list[str]:
        return devices.usable_devices(asked)

    def gpus(self) -> list[str]:
        return [torch.cuda.get_device_name(index) for index in range(devices.gpu_count())]

    def settings_for(self, device: str) -> dict[str, bool]:
        return precision.settings_for(device)

    def prepare(self, backend: str, device: str) -> Backend:
        """Raises Unavailable if it cannot run here."""
        registry.load_backend(backend, device, self._root).self_check()
        return replace(registry.backend_named(backend), load=None)  # which may not be picklable

    def search(self, order: SearchOrder) -> SearchResult:
        judge, key = self._judge(order.timeout, order.device), (order.target, order.seed)
        if key not in self._schedulers:
            self._schedulers[key] = Scheduler(order, self._root, self._tell_best)
        return self._schedulers[key].run(order, judge)

    def _guard_search(self, order: SearchOrder, judge: Judge) -> GuardSearch:
        if (key := (order.target, order.seed)) not in self._guard_searches:
            self._guard_searches[key] = GuardSearch(order, judge, self._switchboard, self._tell_best)
        return self._guard_searches[key]

    def survey(self, order: SearchOrder) -> Survey:
        return self._guard_search(order, judge := self._judge(order.timeout, order.device)).survey(order, judge)

    def attack(self, order: SearchOrder, forcing: Forcing) -> Attack:
        judge = self._judge(order.timeout, order.device)
        return self._guard_search(order, judge).attack(order, forcing, judge)

    def screen(self, cases: Sequence[Case], timeout: float) -> list[Verdict]:
        return self._judge_for(cases[0], timeout).subject(cases[0].target).screen(cases)

    def reduce(self, order: ReduceOrder) -> Reduced:
        judge = self._judge(order.timeout, order.suspect.case.device)
        require_right_stage(order.suspect, judge)
        return reduce(order, judge, self._tell_best)

    def explanation(self, suspect: Suspect, seconds: float, timeout: float) -> Explanation:
        return Explainer(suspect, self._judge_for(suspect.case, timeout), time.monotonic() + seconds).explain()

    def broken(self, case: Case) -> frozenset[str]:
        return Judge(self._root).broken(replace(case, device=placement.device_in_use()))

    def history(self, length: int | None, passes: tuple[str, ...]) -> tuple[EarlierCalls, ...]:
        return HISTORY.before(HISTORY.length if length is None else length, passes)

    def shortest_history(self, cases: Sequence[Case], seconds: float, timeout: float) -> Suspect | None:
        return shortest_history(cases, self._judge(timeout, "cpu"), seconds, self._tell_best)

    def judge(self, case: Case, timeout: float, explain: bool) -> Verdict:
        return self._judge_for(case, timeout).real(case, explain=explain)

    def silence(self, example: str, case: Case, timeout: float) -> Silence | None:
        return explain_silence(example, case, self._judge_for(case, timeout))

    def kinds(self, case: Case) -> list[str]:
        """With those that the case's own files register."""
        self._judge_for(case, 0)
        registry.find_backend(case.backend, self._root)
        return list(KINDS)

    def suspicion(self, case: Case, timeout: float) -> Failure | None:
        """The failure on a directly built graph, which takes a tenth of the time of a real capture."""
        verdict = self._judge(timeout, case.device).direct(case)
        return verdict.failure if verdict else None

    def programs_in(self, path: str, fullgraph: bool) -> list[tuple[ProgramFile, str]]:
        return list(programs_in(path, self._root, fullgraph))

    def require_eager(self, file: ProgramFile) -> None:
        require_eager(file, self._root)

    def _as_case(self, program: Program, whole: Case, gradients: Gradients) -> Case:
        """Raises UsageError."""
        file, is_defined = whole.program, define_all_ops(whole.target.passes, program, self._root)
        if not is_defined and file.function is not None:
            raise UsageError("it is a script with custom ops")
        program = domain_of(program).with_gradients(program, gradients)
        scope = replace(whole.scope, example_ranks=domain_of(program).rules.call_ranks(program))
        return replace(whole, program=program, imports=() if is_defined else (file_spec(file.path),), scope=scope)

    def read(self, whole: Case, timeout: float) -> Case | str:
        """A file as a Program's case, or why it cannot be one. If a model fails, the case is the part that does."""
        judge, target = self._judge(timeout, whole.device), whole.target
        contract = contract_of([load_pass(spec, self._root) for spec in target.passes], target.stage, whole.scope)
        has_pass_lane = judge.subject(target).has_pass_lane
        try:
            program = import_for_check(whole.program, self._root, contract.stage.holds_weights, not has_pass_lane)
        except NotImportable as reason:
            return str(reason)
        try:
            case = self._as_case(program, replace(whole, backend=registry.EAGER), contract.gradients)
        except UsageError as reason:
            return str(reason)
        case = (failing_region(case, judge) if has_pass_lane else None) or case
        try:
            check_size(case)  # or it could be saved, and never read
        except UsageError as reason:
            return str(reason)
        return case

    def graphs(self, whole: Case, timeout: float) -> list[Case]:
        """Each graph of a file that has several."""
        contract, found = self._judge(timeout, whole.device).contract(whole), []
        for program in graphs_in(whole.program, self._root):
            with contextlib.suppress(UsageError):
                check_size(case := self._as_case(program, whole, contract.gradients))
                found += [] if program.draws and whole.target.blame == "pass" else [case]
        return found

    def versions(self, device: str) -> dict[str, str]:
        machine = f"{platform.system()} {platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
        return versions(device) | {"machine": machine}

    def reference(self, suspect: Suspect) -> str:
        return self._judge(0, suspect.case.device).reference(suspect)

    def script(self, suspect: Suspect, path: Path, timeout: float, memory: int) -> str:
        return repro_script(suspect, self._root, path, timeout, memory)

    def run_script(self, suspect: Suspect, script: str, path: Path, timeout: float) -> int:
        """Its exit code. The process is of no use afterwards."""
        is_pass = suspect.failure.phase is Phase.PASS and suspect.failure.kind != "hang"
        self._announce(suspect.case, Phase.PASS if is_pass else Phase.COMPILER, timeout + _SCRIPT_ALLOWANCE)
        # Dynamo imports a function's module by name to find its globals.
        module = sys.modules["magi_fuzz_repro"] = ModuleType("magi_fuzz_repro")
        module.__file__ = str(path)
        try:
            exec(compile(script, path, "exec"), vars(module))
            return int(module.main())
        except (Exception, SystemExit):
            return 2


def _answer(service: Service, job: str, arguments: tuple[Any, ...], device: str) -> Any:
    try:
        devices.select("cpu" if device == NO_DEVICE else device)
        return getattr(service, job)(*arguments)
    except Exception as error:
        placement.require_usable(error)
        return classified(error)


def serve(connection: Connection, folder: Path, root: Path, device: str) -> None:
    """The fork server has sent its output nowhere, or a pass that prints would do so hundreds of times a second."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    # A pool of compile processes would compete with the workers. Inductor's stages start one with any backend.
    torch._inductor.config.compile_threads = 1
    remember_probes()
    gc.freeze()
    heartbeat = Heartbeat(folder / "heartbeat")
    service = Service(root, heartbeat.announce, connection.send)
    with (folder / "last-words").open("w") as last_words:
        faulthandler.enable(last_words, all_threads=False)
        while True:
            job, arguments = connection.recv()
            heartbeat.latest = None
            try:
                reply = _answer(service, job, arguments, device)
            except DevicePoisoned as error:
                print(f"{POISONED}{error}", file=last_words, flush=True)
                os._exit(1)
            if isinstance(reply, InternalError):
                reply.case = reply.case or heartbeat.latest
            connection.send(reply)

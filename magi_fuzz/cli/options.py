"""The flags that several commands share."""

from typing import Annotated, Any

import typer

from magi_fuzz.fields import plain_name
from magi_fuzz.settings import Settings, load_outputs, load_settings


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


CorpusOption = Annotated[str | None, option("--corpus", "DIR", "The corpus folder. Default: corpus/")]
DeviceOption = Annotated[str | None, option("--device", "D", "auto (the default), cpu, cuda or cuda:N.")]
MemoryOption = Annotated[str | None, option("--memory", "SIZE", "The most that one worker may hold. Default: 4G")]
JunitOption = Annotated[str | None, option("--junit", "FILE", "Write JUnit XML here.")]
TimeoutOption = Annotated[str | None, option("--timeout", "T", "How long one case may take. Default: 10s")]
FailOnOption = Annotated[
    list[str] | None, option("--fail-on", "WHAT", "Also fail on compiler or signed-zero findings.")
]
PassOption = Annotated[
    list[str] | None,
    option("--pass", "SPEC", "A built-in name, package.module:attr or path/file.py:attr. Repeatable."),
]
PipelineOption = Annotated[
    list[str] | None, option("--pipeline", "A,B", "Several passes in order, as one target. Repeatable.")
]
NoPassOption = Annotated[bool, option("--no-pass", None, "Test the compiler itself.")]
StageOption = Annotated[
    str | None,
    option(
        "--stage", "S", "The graphs that the pass expects: dynamo, aten, pre-grad, joint, post-grad, export, kernel."
    ),
]
BudgetOption = Annotated[str | None, option("--budget", "T", "Wall time: 90, 10m, 1h30m. Default: 60s")]
BackendOption = Annotated[
    str | None,
    option(
        "--backend",
        "B",
        "eager, aot-eager, inductor, emulated-gpu, triton, torchscript-onednn or module:attr. "
        "Default: inductor on a GPU, else emulated-gpu.",
    ),
]
NoShrinkOption = Annotated[bool, option("--no-shrink", None, "Save failing cases as they are.")]
JsonOption = Annotated[str | None, option("--json", "FILE", "Write the summary here.")]
MarkdownOption = Annotated[
    str | None, option("--markdown", "FILE", "Write a job summary here. On GitHub Actions one is added anyway.")
]
CaseArgument = Annotated[str, typer.Argument(metavar="CASE", help="A case file, or a case's id.")]


def _as_typed(flags: dict[str, Any]) -> dict[str, Any]:
    return {plain_name(name.rstrip("_")): value for name, value in flags.items()}


def settings_of(**flags: Any) -> Settings:
    return load_settings(_as_typed(flags))


def outputs_of(**flags: Any) -> Settings:
    """Only where results go, however wrong the other settings are."""
    return load_outputs(_as_typed(flags))

"""The flags that several commands share."""

from typing import Annotated, Any

import typer

from magi_fuzz.fields import plain_name
from magi_fuzz.settings import Settings, load_outputs, load_settings


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Corpus = Annotated[str | None, option("--corpus", "DIR", "The corpus folder. Default: corpus/")]
Device = Annotated[str | None, option("--device", "D", "auto (the default), cpu, cuda or cuda:N.")]
Memory = Annotated[str | None, option("--memory", "SIZE", "The most that one worker may hold. Default: 4G")]
Junit = Annotated[str | None, option("--junit", "FILE", "Write JUnit XML here.")]
Timeout = Annotated[str | None, option("--timeout", "T", "How long one case may take. Default: 10s")]
FailOn = Annotated[list[str] | None, option("--fail-on", "WHAT", "Also fail on compiler or signed-zero findings.")]
Pass = Annotated[
    list[str] | None,
    option("--pass", "SPEC", "A built-in name, package.module:attr or path/file.py:attr. Repeatable."),
]
Pipeline = Annotated[
    list[str] | None, option("--pipeline", "A,B", "Several passes in order, as one target. Repeatable.")
]
NoPass = Annotated[bool, option("--no-pass", None, "Test the compiler itself.")]
Stage = Annotated[
    str | None,
    option(
        "--stage", "S", "The graphs that the pass expects: dynamo, aten, pre-grad, joint, post-grad, export, kernel."
    ),
]
Budget = Annotated[str | None, option("--budget", "T", "Wall time: 90, 10m, 1h30m. Default: 60s")]
Backend = Annotated[
    str | None,
    option(
        "--backend",
        "B",
        "eager, aot-eager, inductor, emulated-gpu, triton, torchscript-onednn or module:attr. "
        "Default: inductor on a GPU, else emulated-gpu.",
    ),
]
NoShrink = Annotated[bool, option("--no-shrink", None, "Save failing cases as they are.")]
Json = Annotated[str | None, option("--json", "FILE", "Write the summary here.")]
Markdown = Annotated[
    str | None, option("--markdown", "FILE", "Write a job summary here. On GitHub Actions one is added anyway.")
]
Example = Annotated[
    list[str] | None, option("--example", "FILE.py", "A program file to start from and vary. Repeatable.")
]
Cache = Annotated[str | None, option("--cache", "DIR", "The search cache. Default: .magi-fuzz/")]
Case = Annotated[str, typer.Argument(metavar="CASE", help="A case file, or a case's id.")]


def _as_typed(flags: dict[str, Any]) -> dict[str, Any]:
    return {plain_name(name.rstrip("_")): value for name, value in flags.items()}


def settings_of(**flags: Any) -> Settings:
    return load_settings(_as_typed(flags))


def outputs_of(**flags: Any) -> Settings:
    """Only where results go, however wrong the other settings are."""
    return load_outputs(_as_typed(flags))

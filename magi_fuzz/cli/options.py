"""The flags that several commands share."""

from typing import Annotated, Any

import typer

from magi_fuzz.assumptions import ASSUMPTIONS
from magi_fuzz.fields import plain_name
from magi_fuzz.settings import Settings, load_settings

_STAGES = "dynamo, aten, pre-grad, joint, post-grad, symbolic-trace, export, core-aten, edge, unlifted, frozen, kernel"
_BACKENDS = "eager, aot-eager, inductor, emulated-gpu, triton, torchscript-onednn or module:attr"


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Text = str | None
Texts = list[str] | None
Corpus = Annotated[Text, option("--corpus", "DIR", "The corpus folder. Default: corpus/")]
Device = Annotated[Text, option("--device", "D", "auto (the default), cpu, cuda or cuda:N.")]
Memory = Annotated[Text, option("--memory", "SIZE", "The most that one worker may hold. Default: 4G")]
Junit = Annotated[Text, option("--junit", "FILE", "Write JUnit XML here.")]
Timeout = Annotated[Text, option("--timeout", "T", "How long one case may take. Default: 10s")]
FailOn = Annotated[Texts, option("--fail-on", "WHAT", "Also fail on compiler, signed-zero or missing-error findings.")]
Assume = Annotated[Texts, option("--assume", "A,B", f"What the pass takes for granted: {', '.join(ASSUMPTIONS)}.")]
Waive = Annotated[Texts, option("--waive", "KIND", "A kind of finding that is no fault here, such as alias.")]
Pass = Annotated[
    Texts, option("--pass", "SPEC", "A built-in name, package.module:attr or path/file.py:attr. Repeatable.")
]
Pipeline = Annotated[Texts, option("--pipeline", "A,B", "Several passes in order, as one target. Repeatable.")]
NoPass = Annotated[bool, option("--no-pass", None, "Test the compiler itself.")]
Stage = Annotated[Text, option("--stage", "S", f"The graphs that the pass expects: {_STAGES}. Default: found.")]
Budget = Annotated[Text, option("--budget", "T", "Wall time: 90, 10m, 1h30m. Default: 60s")]
Backend = Annotated[Text, option("--backend", "B", f"{_BACKENDS}. Default: inductor on a GPU, else emulated-gpu.")]
NoShrink = Annotated[bool, option("--no-shrink", None, "Save failing cases as they are.")]
Json = Annotated[Text, option("--json", "FILE", "Write the summary here.")]
Markdown = Annotated[
    Text, option("--markdown", "FILE", "Write a job summary here. On GitHub Actions one is added anyway.")
]
Example = Annotated[Texts, option("--example", "FILE.py", "A program file to start from and vary. Repeatable.")]
Cache = Annotated[Text, option("--cache", "DIR", "The search cache. Default: .magi-fuzz/")]
Install = Annotated[
    Text,
    option("--install", "REQUIREMENT", "Where the workflows' pip gets magi-fuzz. Default: where this copy is from."),
]
Case = Annotated[str, typer.Argument(metavar="CASE", help="A case file, or a case's id.")]


def as_typed(flags: dict[str, Any]) -> dict[str, Any]:
    return {plain_name(name.rstrip("_")): value for name, value in flags.items()}


def settings_of(**flags: Any) -> Settings:
    return load_settings(as_typed(flags))

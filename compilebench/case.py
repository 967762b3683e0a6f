"""A case is one model in one configuration.

An axis is declared once, as an annotated field of `Case`. Its flag, its part of the case id, its CSV
column and its part of the repro command all follow from that declaration.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import PositiveInt

from compilebench.record import Record

Mode = Literal["inference", "training"]
Dtype = Literal["native", "float32", "bfloat16", "float16", "amp-bfloat16", "amp-float16"]

USER_SUITE = "user"


@dataclass(frozen=True)
class Axis:
    flag: str
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    bounds: tuple[int, int] | None = None  # set for an integer axis
    switch: Any = None  # set for a flag without a value: the value that it selects
    multiple: bool = False
    in_id: Literal["always", "when set", "never"] = "when set"


class Case(Record):
    suite: str
    name: str
    checkout: str = ""  # the clone that the model came from, if it is not built in
    variant: Annotated[
        str,
        Axis(
            "--variant",
            "Shrink a transformers model to at most this, like layers2-width512-vocab8192-seq64.",
            metavar="SIZES",
            in_id="never",  # it has a place of its own, after the name
        ),
    ] = ""
    backend: Annotated[
        str,
        Axis(
            "--backend",
            "A registered name, package.module:name or file.py:name. Repeatable. Default: inductor.",
            metavar="BACKEND",
            multiple=True,
            in_id="always",
        ),
    ] = "inductor"
    mode: Annotated[
        Mode,
        Axis(
            "--training", "Check and time a training step, not inference.", switch="training", in_id="always"
        ),
    ] = "inference"
    dtype: Annotated[
        Dtype,
        Axis(
            "--dtype",
            "Cast the model and its inputs, or run it under autocast. Default: native, as it was built.",
            choices=get_args(Dtype),
            in_id="always",
        ),
    ] = "native"
    device: Annotated[
        str,
        Axis(
            "--device", "Default: an accelerator if there is one, else cpu.", metavar="DEVICE", in_id="always"
        ),
    ] = "cpu"
    dynamic: Annotated[
        bool, Axis("--dynamic", "Also call at other batch sizes and sequence lengths.", switch=True)
    ] = False
    pretrained: Annotated[
        bool, Axis("--pretrained", "Download real weights for a suite's models.", switch=True)
    ] = False
    batch_size: Annotated[
        PositiveInt | None,
        Axis("--batch-size", "Default: the model's own.", "N", bounds=(1, 2**24), in_id="never"),
    ] = None
    threads: Annotated[
        PositiveInt | None,
        Axis(
            "--threads",
            "Threads that a model runs on. Default: the cores available.",
            "N",
            bounds=(1, 4096),
            in_id="never",
        ),
    ] = None
    seed: Annotated[
        int, Axis("--seed", "Seeds weights and inputs. Default: 0.", "N", bounds=(0, 2**31), in_id="never")
    ] = 0

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def configuration(self) -> tuple[str, ...]:
        """The parts of the id that do not name the model."""
        parts = []
        for name, axis in axes():
            value = getattr(self, name)
            if axis.in_id == "always":
                parts.append(str(value))
            elif axis.in_id == "when set" and value != Case.model_fields[name].default:
                parts.append(name if value is True else f"{name}={value}")
        return tuple(parts)

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.suite, self.name, self.variant, *self.configuration)))

    def flags(self) -> list[str]:
        """The arguments that select this configuration."""
        words = []
        for name, axis in axes():
            value = getattr(self, name)
            if axis.switch is None and value not in (None, ""):
                words += [axis.flag, str(value)]
            elif axis.switch is not None and value == axis.switch:
                words.append(axis.flag)
        return words


def axes() -> Iterator[tuple[str, Axis]]:
    """Each axis with the name of its field, in the order of declaration."""
    for name, field in Case.model_fields.items():
        yield from ((name, item) for item in field.metadata if isinstance(item, Axis))

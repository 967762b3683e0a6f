"""A case is one model in one configuration.

An axis is declared once, as an annotated field of `Case`. Its flag, its part of the case id, its CSV
column, its part of the repro command and which cases can be compared all follow from that declaration.
"""

import functools
import operator
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import AliasChoices, Field, PositiveInt

from compilebench.records.base import Record

Mode = Literal["inference", "training"]
Cast = Literal["float32", "bfloat16", "float16"]  # that any model can be converted to
TensorDtype = Literal[
    Cast, "int64", "bool", "float64", "complex64", "complex128", "int32", "int16", "int8", "uint8"
]
Dtype = Literal["native", TensorDtype, "amp-bfloat16", "amp-float16"]
CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
OperandPrecision = Literal["", "tf32", "float16", "bfloat16"]
# What differs between two values of an axis, which decides what two cases can share and compare.
Effect = Literal[
    "compiler",  # only how the model is compiled, so the cases share one eager run
    "execution",  # how eager runs too, but figures and outputs can still be compared
    "numerics",  # eager's output, so only figures can be compared
    "speed",  # the resources that the model has, so only outputs can be compared
    "workload",  # the model or its inputs, so neither can be compared
]

USER_SUITE = "user"
AUTO_REGIONS, NONE = "auto", "none"  # values of --regions
AOT_INDUCTOR = "aot_inductor"
EXPORT_BACKENDS = ("export", "export_strict", AOT_INDUCTOR)
AMP = "amp"  # a value of --dtype: whichever autocast picks for the device
EVERY_DTYPE = "all"  # another: each that the model supports
VARIANT = r"(?:(?:layers|width|vocab|seq)\d+-?)+"


@dataclass(frozen=True)
class Axis:
    """Every axis takes several values, which multiply the cases."""

    flag: str
    help: str
    metavar: str | None = None
    short: str | None = None
    choices: tuple[str, ...] = ()
    bounds: tuple[int, int] | None = None  # set for an integer axis
    switch: Any = None  # set for a flag without a value: the value that it selects
    opposite: str = ""  # the flag that selects a switch's default. Both flags give both values
    in_id: Literal["always", "when set", "when multiplied", "never"] = "when set"
    affects: Effect = "execution"
    is_named: bool = False  # its value alone would be taken for another axis's, so the id has NAME=VALUE


def _switch(flag: str, text: str, opposite: str = "", **traits: Any) -> Axis:
    return Axis(flag, text, switch=True, opposite=opposite or f"--no{flag[1:]}", **traits)


def _number(flag: str, text: str, bounds: tuple[int, int], **traits: Any) -> Axis:
    return Axis(flag, text, "N", bounds=bounds, in_id="when multiplied", **traits)


class Case(Record):
    suite: str
    name: str
    # The suite's source directory, if the model came from one. Format 1 has another name for this.
    source_dir: str = Field(default="", validation_alias=AliasChoices("source_dir", "checkout"))
    multiplied: tuple[str, ...] = ()  # the numeric axes that were given several values
    as_written: bool = False  # no backend was asked for, so a model that arrives compiled keeps its own
    is_script: bool = False  # `name` is its command line
    overrides: tuple[str, ...] = ()  # the axes that replace a script's own arguments to torch.compile
    variant: Annotated[
        str,
        Axis(
            "--variant",
            "Shrink a transformers model to at most this, like layers2-width512-vocab8192-seq64.",
            "SIZES",
            in_id="never",  # it has a place of its own, after the name
            affects="workload",
        ),
    ] = ""
    backend: Annotated[
        str,
        Axis(
            "--backend",
            "A name (inductor, the default; export; aot_inductor), package.module:name or file.py:name.",
            "BACKEND",
            in_id="always",
            affects="compiler",
        ),
    ] = "inductor"
    mode: Annotated[
        Literal[Mode, "native"],  # a script's is native unless one was asked for
        Axis(
            "--training",
            "Check and time a training step.",
            switch="training",
            opposite="--inference",
            in_id="always",
            affects="workload",
        ),
    ] = "inference"
    dtype: Annotated[
        Dtype,
        Axis(
            "--dtype",
            "Cast the model and its inputs to float32, bfloat16 or float16, or run it under autocast with"
            " amp, amp-bfloat16 or amp-float16. OpInfo also takes float64, bool, intN, uint8 and complexN."
            " Use all for each that a model supports. Default: native, as it was built.",
            "DTYPE",
            choices=(*get_args(Dtype), AMP, EVERY_DTYPE),
            in_id="always",
            affects="numerics",
        ),
    ] = "native"
    device: Annotated[
        str,
        Axis(
            "--device",
            "Default: an accelerator if there is one, else cpu.",
            "DEVICE",
            "-d",
            in_id="always",
            affects="workload",
        ),
    ] = "cpu"
    dynamic: Annotated[
        bool,
        _switch(
            "--dynamic",
            "Also call at other batch sizes and sequence lengths.",
            "--static",
            affects="numerics",
        ),
    ] = False
    dynamic_batch_only: Annotated[
        bool, _switch("--dynamic-batch-only", "Also call at other batch sizes.")
    ] = False
    pretrained: Annotated[
        bool,
        _switch("--pretrained", "Download real weights for a suite's models.", affects="workload"),
    ] = False
    channels_last: Annotated[bool, _switch("--channels-last", "Lay 4-D weights and inputs out as NHWC.")] = (
        False
    )
    compile_mode: Annotated[
        CompileMode,
        Axis("--compile-mode", "torch.compile's mode.", choices=get_args(CompileMode), affects="compiler"),
    ] = "default"
    fullgraph: Annotated[bool, _switch("--fullgraph", "A graph break is an error.", affects="compiler")] = (
        False
    )
    freezing: Annotated[
        bool, _switch("--freezing", "Inductor treats weights as constants.", affects="compiler")
    ] = False
    cpp_wrapper: Annotated[
        bool, _switch("--cpp-wrapper", "Inductor calls its kernels from C++.", affects="compiler")
    ] = False
    compiled_autograd: Annotated[
        bool, _switch("--compiled-autograd", "Compile the whole backward pass.", affects="compiler")
    ] = False
    config: Annotated[  # shell words, one an option
        str, Axis("--config", "Set an Inductor or Dynamo option.", "KEY=VALUE", "-c", affects="compiler")
    ] = ""
    ddp: Annotated[
        PositiveInt | None,
        Axis("--ddp", "Train over this many ranks, with DistributedDataParallel.", "N", bounds=(2, 64)),
    ] = None
    batch_size: Annotated[
        PositiveInt | None,
        _number("--batch-size", "Default: the model's own.", (1, 2**24), affects="workload"),
    ] = None
    threads: Annotated[
        PositiveInt | None,
        _number(
            "--threads",
            "Threads that a model runs on. Default: the cores available.",
            (1, 4096),
            short="-t",
            affects="speed",
        ),
    ] = None
    seed: Annotated[
        int,
        _number("--seed", "Seeds weights and inputs. Default: 0.", (0, 2**31), affects="workload"),
    ] = 0
    tf32: Annotated[
        bool, _switch("--tf32", "On a GPU, let float32 matrix products use TF32.", affects="execution")
    ] = False
    edge_cases: Annotated[
        bool,
        _switch("--edge-cases", "Also call with batches of 0 and 1, and with extreme values, zeros and NaN."),
    ] = False
    constant_weights: Annotated[
        bool,
        _switch(
            "--constant-weights",
            "Declare that the backend keeps the weights that it compiled with.",
            affects="compiler",
        ),
    ] = False
    operand_precision: Annotated[
        OperandPrecision,
        Axis(
            "--operand-precision",
            "Declare that the backend rounds the operands of matrix products and convolutions to this.",
            choices=get_args(OperandPrecision)[1:],
            affects="compiler",
            is_named=True,
        ),
    ] = ""
    regions: Annotated[
        str,
        Axis(
            "--regions",
            "Compile each repeated block, or each module of this class, and not the whole model.",
            "auto|CLASS|none",
            affects="compiler",
            is_named=True,
        ),
    ] = ""

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def varies_shapes(self) -> bool:
        return self.dynamic or self.dynamic_batch_only

    @property
    def static(self) -> "Case":
        """The same case, with no calls at other shapes."""
        return self.model_copy(update={"dynamic": False, "dynamic_batch_only": False})

    @property
    def options(self) -> list[str]:
        """Each KEY=VALUE of --config."""
        return shlex.split(self.config)

    @property
    def configuration(self) -> tuple[str, ...]:
        """The parts of the id that do not name the model."""
        return _configuration(_axis_values()(vars(self)), tuple(self.multiplied))

    @property
    def model(self) -> str:
        return f"{self.name}/{self.variant}" if self.variant else self.name

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.suite, self.model, *self.configuration)))

    @property
    def eager_side(self) -> str:
        """The same for cases that differ only in how they are compiled."""
        return self.model_dump_json(
            exclude={
                "as_written",
                "overrides",
                *(name for name, axis in axes() if axis.affects == "compiler"),
            }
        )

    def label(self, name: str) -> str:
        """The value of one axis, in words."""
        return _label(name, getattr(self, name))

    def flags(self) -> list[str]:
        """The arguments that select this configuration."""
        stated = self.overrides + ("mode",) * (self.is_script and self.mode != "native")
        return list(_flags(_axis_values()(vars(self)), self.as_written, stated))


def axes() -> list[tuple[str, Axis]]:
    """Each axis with the name of its field, in the order of declaration."""
    return list(_axes().items())


def tensor_dtypes() -> tuple[TensorDtype, ...]:
    """In the order in which one is taken as an operator's own."""
    return get_args(TensorDtype)


def is_id(text: str) -> bool:
    """Whether `text` has the parts that every `Case.id` has."""
    return bool(_id_pattern().fullmatch(text))


def split_id(
    text: str, configurations: Iterable[tuple[str, ...]], variants: Iterable[str]
) -> tuple[str, str, str]:
    """The inverse of `Case.id`, for an expected file's row: the suite, name and variant, in lower case.

    Names, backends and options may all hold slashes, so an id can be split only where its configuration is
    known. If it has none of `configurations`, the name is "".
    """
    suite, _, rest = text.casefold().partition("/")
    endings = ("/".join(("", *configuration)).casefold() for configuration in configurations)
    model = min(
        (rest.removesuffix(ending) for ending in endings if rest.endswith(ending)), key=len, default=""
    )
    return suite, *split_variant(model, "/", variants)


def split_variant(model: str, separator: str, variants: Iterable[str]) -> tuple[str, str]:
    """A model's name and the variant after it, which is a list of sizes or one of `variants`."""
    known = "|".join([VARIANT, *map(re.escape, filter(None, variants))])
    found = re.search(rf"{separator}({known})\Z", model, re.IGNORECASE)
    return (model[: found.start()], found[1]) if found else (model, "")


def _label(name: str, value: object) -> str:
    axis = _axes()[name]
    if isinstance(value, bool):
        return name if value else axis.opposite.removeprefix("--").replace("-", "_")
    return f"{name}={NONE if value == '' else value}" if axis.bounds or axis.is_named else str(value)


@functools.lru_cache(maxsize=2**14)
def _configuration(values: tuple[object, ...], multiplied: tuple[str, ...]) -> tuple[str, ...]:
    """Cached, because every id needs it and a run's cases share a few configurations."""
    return tuple(
        _label(name, value)
        for (name, axis), value in zip(axes(), values, strict=True)
        if axis.in_id == "always"
        or (axis.in_id == "when set" and value != _defaults()[name])
        or name in multiplied
    )


@functools.lru_cache(maxsize=2**14)
def _flags(values: tuple[Any, ...], as_written: bool, stated: tuple[str, ...]) -> tuple[str, ...]:
    """The axes in `stated` are given even if they have their default values."""
    words = []
    for (name, axis), value in zip(axes(), values, strict=True):
        if name == "backend" and as_written:
            continue
        if axis.switch is not None:
            words += [axis.flag] if value == axis.switch else [axis.opposite] * (name in stated)
        elif name == "config":
            words += [word for option in shlex.split(value) for word in (axis.flag, option)]
        elif value not in (None, "") and (
            axis.in_id != "when set" or name in stated or value != _defaults()[name]
        ):
            words += [axis.flag, str(value)]
    return tuple(words)


@functools.cache
def _axis_values() -> Callable[[dict[str, Any]], tuple[object, ...]]:
    return operator.itemgetter(*_axes())


@functools.cache
def _id_pattern() -> re.Pattern[str]:
    choices = (
        get_args(Case.model_fields[name].annotation) for name, axis in axes() if axis.in_id == "always"
    )
    parts = (f"({'|'.join(values) or '.+'})" for values in choices)
    return re.compile("/".join(["[^/]+", ".+", *parts]), re.IGNORECASE)


@functools.cache
def _axes() -> dict[str, Axis]:
    fields = Case.model_fields.items()
    return {name: item for name, field in fields for item in field.metadata if isinstance(item, Axis)}


@functools.cache
def _defaults() -> dict[str, Any]:
    return {name: field.default for name, field in Case.model_fields.items()}

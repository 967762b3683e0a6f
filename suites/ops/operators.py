"""The operators and patterns. Each is listed under the layout of the tensor whose shape a case names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from compilebench.catalog.api import condition

Shape = tuple[int, ...]
Draw = Callable[[Shape], tuple[Any, ...]]
Function = Callable[..., Any]

ROWS, IMAGES, HEADS = "ROWSxCOLUMNS", "BATCHxCHANNELSxHEIGHTxWIDTH", "BATCHxHEADSxLENGTHxWIDTH"


@dataclass(frozen=True)
class Operator:
    layout: str
    make: Callable[[Shape], Function]
    draw: Draw


def _normal(count: int) -> Draw:
    return lambda shape: tuple(torch.randn(shape) for _ in range(count))


def _indices(shape: Shape, along: int, size: Shape) -> torch.Tensor:
    return torch.randint(shape[along], size)


def _functions(layout: str, draw: Draw, **functions: Function) -> Iterator[tuple[str, Operator]]:
    for name, function in functions.items():
        yield name, Operator(layout, lambda _, function=function: function, draw)  # type: ignore[misc]


def _layers(layout: str, **makers: Callable[[int], nn.Module]) -> Iterator[tuple[str, Operator]]:
    """Each maker takes the size of the second dimension."""

    def make(maker: Callable[[int], nn.Module], shape: Shape) -> nn.Module:
        layer = maker(shape[1]).eval()
        condition(layer, torch.randn(shape) + 0.5)
        return layer

    for name, maker in makers.items():
        yield name, Operator(layout, lambda shape, maker=maker: make(maker, shape), _normal(1))  # type: ignore[misc]


def _pointwise() -> Iterator[tuple[str, Operator]]:
    yield from _functions(
        ROWS,
        _normal(1),
        relu=lambda x: x.relu(),
        gelu=lambda x: F.gelu(x),
        gelu_tanh=lambda x: F.gelu(x, approximate="tanh"),
        silu=lambda x: F.silu(x),
        mish=lambda x: F.mish(x),
        hardswish=lambda x: F.hardswish(3 * x),
        softplus=lambda x: F.softplus(x),
        sigmoid=lambda x: x.sigmoid(),
        tanh=lambda x: x.tanh(),
        erf=lambda x: x.erf(),
        exp_log=lambda x: x.exp().log1p(),
        clamp=lambda x: x.clamp(-0.5, 1.5),
    )
    yield from _functions(
        ROWS,
        _normal(2),
        add_broadcast=lambda x, y: x + y[0] + y[:, :1],
        add_transposed=lambda x, y: x + y.view(y.shape[::-1]).T,
        where=lambda x, y: torch.where(x > y, x, 0.1 * y),
        lerp=lambda x, y: torch.lerp(x, y, y.sigmoid()),
        swiglu=lambda x, y: F.silu(x) * y,
        cat_relu=lambda x, y: torch.cat([x, y], dim=1).relu(),
    )


def _reductions() -> Iterator[tuple[str, Operator]]:
    yield from _functions(
        ROWS,
        _normal(1),
        sum_all=lambda x: x.square().sum(),
        sum_rows=lambda x: x.sum(1),
        sum_columns=lambda x: x.sum(0),
        var_mean=lambda x: torch.var_mean(x, dim=1),
        amax=lambda x: x.amax(1),
        max_with_index=lambda x: x.max(0),
        logsumexp=lambda x: x.logsumexp(1),
        normalize=lambda x: F.normalize(x),
        cumsum=lambda x: x.cumsum(1),
        topk=lambda x: (2 * x).topk(min(5, x.shape[1])),
        sort=lambda x: (2 * x).sort(1),
        softmax=lambda x: x.softmax(1),
        softmax_columns=lambda x: x.softmax(0),
        log_softmax=lambda x: x.log_softmax(1),
    )
    yield from _functions(
        ROWS,
        _normal(2),
        masked_softmax=lambda x, y: x.masked_fill(y > 1, -1e9).softmax(1),
        cosine_similarity=lambda x, y: F.cosine_similarity(x, y),
        add_layer_norm=lambda x, y: F.layer_norm(x + y, x.shape[1:]),
        matmul=lambda x, y: x @ y.T,
    )


def _losses() -> Iterator[tuple[str, Operator]]:
    yield from _functions(
        ROWS,
        _normal(2),
        mse_loss=lambda x, y: F.mse_loss(x, y),
        huber_loss=lambda x, y: F.huber_loss(x, y),
        bce_with_logits=lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()),
        kl_div=lambda x, y: F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    )
    yield from _functions(
        ROWS,
        lambda shape: (torch.randn(shape), _indices(shape, 1, shape[:1])),
        cross_entropy=lambda x, labels: F.cross_entropy(x, labels),
        smoothed_cross_entropy=lambda x, labels: F.cross_entropy(x, labels, label_smoothing=0.1),
    )


def _indexing() -> Iterator[tuple[str, Operator]]:
    yield from _functions(
        ROWS,
        lambda shape: (torch.randn(shape), _indices(shape, 0, shape[:1])),
        index_select=lambda x, rows: x.index_select(0, rows),
        embedding=lambda x, rows: F.embedding(rows, x),
        embedding_bag=lambda x, rows: F.embedding_bag(torch.stack([rows, rows.flip(0)], dim=1), x),
        index_add=lambda x, rows: x.index_add(0, rows, x.sin()),
        index_put=lambda x, rows: x.index_put((rows,), x.cos(), accumulate=True),
    )
    yield from _functions(
        ROWS,
        lambda shape: (torch.randn(shape), _indices(shape, 1, shape)),
        gather=lambda x, columns: x.gather(1, columns),
        scatter_add=lambda x, columns: torch.zeros_like(x).scatter_add(1, columns, x),
        scatter_amax=lambda x, columns: x.scatter_reduce(1, columns, 2 * x, "amax"),
    )
    yield from _functions(
        ROWS, _normal(1), roll_flip=lambda x: x.roll(3, 1).flip(0), triu=lambda x: x.triu(1)
    )


def _images() -> Iterator[tuple[str, Operator]]:
    yield from _functions(
        IMAGES,
        _normal(1),
        max_pool=lambda x: F.max_pool2d(x, 3, stride=2, padding=1),
        avg_pool=lambda x: F.avg_pool2d(x, 3, stride=2, padding=1),
        adaptive_avg_pool=lambda x: F.adaptive_avg_pool2d(x, 3),
        upsample_nearest=lambda x: F.interpolate(x, scale_factor=2),
        upsample_bilinear=lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        pad_reflect=lambda x: F.pad(x, (2, 2, 1, 1), mode="reflect"),
    )
    yield from _layers(
        IMAGES,
        batch_norm_relu=lambda size: nn.Sequential(nn.BatchNorm2d(size), nn.ReLU()),
        group_norm_silu=lambda size: nn.Sequential(nn.GroupNorm(1 if size % 8 else 8, size), nn.SiLU()),
        instance_norm=lambda size: nn.InstanceNorm2d(size, affine=True),
        conv_batch_norm_relu=lambda size: nn.Sequential(
            nn.Conv2d(size, size, 3, padding=1, bias=False), nn.BatchNorm2d(size), nn.ReLU()
        ),
        depthwise_conv=lambda size: nn.Conv2d(size, size, 3, padding=1, groups=size),
    )


def _transformers() -> Iterator[tuple[str, Operator]]:
    yield from _layers(
        ROWS,
        layer_norm=nn.LayerNorm,
        rms_norm=nn.RMSNorm,
        layer_norm_gelu=lambda size: nn.Sequential(nn.LayerNorm(size), nn.GELU()),
        linear_gelu=lambda size: nn.Sequential(nn.Linear(size, size), nn.GELU()),
    )
    yield from _functions(
        HEADS,
        _normal(3),
        attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        causal_attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        written_out_attention=lambda q, k, v: (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v,
        rotary=lambda x, cos, sin: x * cos[0, 0] + x.roll(x.shape[-1] // 2, -1) * sin[0, 0],
    )


GROUPS = _pointwise, _reductions, _losses, _indexing, _images, _transformers
OPERATORS = MappingProxyType(dict(item for group in GROUPS for item in group()))

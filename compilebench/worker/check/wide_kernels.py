"""Operators for the reference, where torch's float64 kernel is slow, takes much memory, or is missing."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

CONVOLUTION_CHUNK = 2  # images at a time: torch's float64 convolution unfolds its whole batch at once
LARGEST_UNFOLDED = 2**25  # elements. Beyond it, the channels are taken in halves


def _is_depthwise(images: torch.Tensor, weight: torch.Tensor, transposed: bool, groups: int) -> bool:
    """Torch would run such a convolution a channel at a time. A tap at a time is several times quicker."""
    return images.dim() == 4 and not transposed and 1 < groups == len(weight) == images.shape[1]


def _padded(images: torch.Tensor, padding: list[int]) -> torch.Tensor:
    return torch.nn.functional.pad(images, [padding[-1]] * 2 + [padding[0]] * 2)


def _taps(
    padded: torch.Tensor, weight: torch.Tensor, stride: list[int], dilation: list[int]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each place in the kernel, views of the pixels that it meets and of its value in each channel."""
    for dim, at in ((2, 0), (3, -1)):
        padded = padded.unfold(dim, (weight.shape[dim] - 1) * dilation[at] + 1, stride[at])
    for row, column in itertools.product(*map(range, weight.shape[2:])):
        yield padded[..., row * dilation[0], column * dilation[-1]], weight[:, :, row, column, None]


def convolve_backward(
    gradient: torch.Tensor, images: torch.Tensor, weight: torch.Tensor, *rest: Any
) -> tuple[torch.Tensor | None, ...]:
    """aten.convolution_backward."""
    _, stride, padding, dilation, transposed, _, groups, wanted = rest
    if not _is_depthwise(images, weight, transposed, groups) or not images.numel():
        return tuple(torch.ops.aten.convolution_backward(gradient, images, weight, *rest))
    padded = _padded(images, padding)
    of_padded, of_weight = torch.zeros_like(padded), torch.empty_like(weight)
    taps = zip(
        _taps(padded, weight, stride, dilation), _taps(of_padded, of_weight, stride, dilation), strict=True
    )
    for (pixels, factor), (of_pixels, of_factor) in taps:
        of_pixels.addcmul_(gradient, factor)
        of_factor.copy_((gradient * pixels).sum((0, 2, 3))[:, None, None])
    of_images = of_padded.narrow(2, padding[0], images.shape[2]).narrow(3, padding[-1], images.shape[3])
    found = of_images.clone(), of_weight, gradient.sum((0, 2, 3))
    return tuple(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True))


def convolve(
    images: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *layout: Any
) -> torch.Tensor:
    """aten.convolution."""
    stride, padding, dilation, transposed, _, groups = layout
    if _is_depthwise(images, weight, transposed, groups):
        (pixels, factor), *others = _taps(_padded(images, padding), weight, stride, dilation)
        total = pixels * factor
        for pixels, factor in others:
            total.addcmul_(pixels, factor)
        return total if bias is None else total.add_(bias[:, None, None])
    unfolded = images[:CONVOLUTION_CHUNK].numel() * weight[0, 0].numel() // math.prod(stride)
    if groups == 1 and not transposed and images.shape[1] > 1 and unfolded > LARGEST_UNFOLDED:
        (first, second), (upper, lower) = images.tensor_split(2, 1), weight.tensor_split(2, 1)
        return convolve(first, upper, bias, *layout).add_(convolve(second, lower, None, *layout))
    parts = [torch.convolution(part, weight, bias, *layout) for part in images.split(CONVOLUTION_CHUNK)]
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def multiply_groups(
    left: torch.Tensor, right: torch.Tensor, offs: torch.Tensor | None = None, *_: Any, **__: Any
) -> torch.Tensor:
    """The grouped product of a mixture of experts, for which torch has no float64 kernel."""
    if offs is None:
        return left @ right
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if left.dim() == right.dim():
        return torch.stack([left[:, group] @ right[group] for group in groups])
    if left.dim() == 3:
        return multiply_groups(right.mT, left.mT, offs).mT
    product = left.new_zeros(len(left), right.shape[-1])
    for group, weight in zip(groups, right, strict=True):
        product[group] = left[group] @ weight
    return product

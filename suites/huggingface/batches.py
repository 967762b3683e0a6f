"""Inputs like real ones for any transformers model, worked out from its signature, config and task."""

import inspect
import math
from typing import Any

import torch

from compilebench.catalog.api import UserError
from compilebench_suites.huggingface import sources
from compilebench_suites.huggingface.shrinking import TOKEN_SETTINGS, parts
from compilebench_suites.samples import images

Batch = dict[str, Any]

MODALITIES = ("input_ids", "pixel_values", "input_features", "input_values")
IGNORED = -100  # a label that the loss leaves out
MASKED_SHARE = 0.15
SHORTEST_ROW = 0.6  # of the length
CHOICES = 2
IMAGE_SIZE = 224
SAMPLES_PER_FRAME = 320
PAGE = 1000  # layout models take boxes on a page of this size


class Batches:
    def __init__(self, model: Any, length: int) -> None:
        self._config = model.config
        self._text = model.config.get_text_config()
        self._takes = set(inspect.signature(model.forward).parameters)
        self._tasks = {task for task, names in sources.tasks() if type(model).__name__ in names}
        self._generates = model.can_generate()
        self._codebooks = _codebooks(model)
        positions = getattr(self._text, "max_position_embeddings", None) or 0
        self.length: int = min(length, positions) if positions > 0 else length
        self.modalities = [name for name in MODALITIES if name in self._takes]
        if not self.modalities:
            raise UserError(
                f"{type(model).__name__} takes none of {', '.join(MODALITIES)}."
                " Give it inputs in a file.py:build of your own."
            )

    def draw(self, size: int) -> Batch:
        batch: Batch = {}
        if "input_ids" in self.modalities:
            batch |= self._text_inputs(size)
        if "pixel_values" in self.modalities:
            batch |= (
                self._patches(size)
                if "spatial_shapes" in self._takes
                else {"pixel_values": self._pixels(size)}
            )
        if "input_features" in self.modalities:
            batch["input_features"] = self._features(size)
        if "input_values" in self.modalities:
            batch["input_values"] = self._sound(size)
        if self._config.is_encoder_decoder and self._takes >= {"decoder_input_ids"} and self._needs_targets():
            length = min(self.length, self._setting("max_target_positions") or self.length)
            batch["decoder_input_ids"] = self.tokens(size, length)
        batch |= self._labels(batch, size) | {"return_loss": size > 1}
        if self._codebooks:
            batch |= self._codes(size)
        return {name: value for name, value in batch.items() if name in self._takes}

    def tokens(self, size: int, length: int) -> torch.Tensor:
        """Ordinary ones: no padding, separator or placeholder for an image."""
        ordinary = torch.ones(self._text.vocab_size if hasattr(self._text, "vocab_size") else PAGE)
        for part in parts(self._config):
            for key, value in vars(part).items():
                if key.endswith(TOKEN_SETTINGS) and isinstance(value, int | list):
                    ordinary[[t for t in torch.tensor(value).flatten().tolist() if t < len(ordinary)]] = 0
        return ordinary.multinomial(size * length, replacement=True).view(size, length)

    def mask(self, size: int) -> torch.Tensor:
        """Padded on the right. The first of several rows is full."""
        lengths = torch.randint(int(SHORTEST_ROW * self.length) + 1, self.length + 1, (size, 1))
        lengths[: int(size > 1)] = self.length
        return torch.arange(self.length).lt(lengths).long()

    def _text_inputs(self, size: int) -> Batch:
        rows = size * (CHOICES if "MULTIPLE_CHOICE" in self._tasks else 1)
        tokens, mask = self.tokens(rows, self.length), self.mask(rows)
        lengths = mask.sum(1, keepdim=True)
        if (end := self._special("eos_token_id")) is not None:
            tokens.scatter_(1, lengths - 1, end)
        tokens.masked_fill_(mask == 0, self._special("pad_token_id") or 0)
        batch = {"input_ids": tokens, "attention_mask": mask}
        if isinstance(kinds := self._setting("type_vocab_size"), int) and kinds > 1:
            batch["token_type_ids"] = mask * (torch.arange(self.length) >= lengths // 2)
        if "bbox" in self._takes:
            batch["bbox"] = torch.randint(PAGE, (rows, self.length, 2, 2)).sort(2).values.flatten(2)
        return {
            name: value.unflatten(0, (size, -1)) if rows > size else value for name, value in batch.items()
        }

    def _codes(self, size: int) -> Batch:
        """Of compressed audio, with a row for each codebook of each sample."""
        codes = self.tokens(size * self._codebooks, self.length)
        labels = codes.unflatten(0, (size, -1)).roll(-1, 2).mT.contiguous()
        return {"input_ids": codes, "labels": labels}

    def _patches(self, size: int) -> Batch:
        """For a model that takes images of any shape, already cut up."""
        side, patch = math.isqrt(self.length), self._setting("patch_size")
        pixels = images(size, self._setting("num_channels") or 3, side * patch, side * patch)
        return {
            "pixel_values": torch.nn.functional.unfold(pixels, patch, stride=patch).mT.contiguous(),
            "pixel_attention_mask": torch.ones(size, side * side, dtype=torch.long),
            "spatial_shapes": torch.full((size, 2), side),
        }

    def _pixels(self, size: int) -> torch.Tensor:
        side = self._setting("image_size") or IMAGE_SIZE
        shape = (self._setting("num_channels") or 3, *((side, side) if isinstance(side, int) else side))
        if "IMAGE_CLASSIFICATION" not in self._tasks and (frames := self._setting("num_frames")):
            return images(size * frames, *shape).view(size, frames, *shape)
        return images(size, *shape)

    def _features(self, size: int) -> torch.Tensor:
        """A spectrogram is a picture too."""
        if (bins := self._setting("num_mel_bins")) and (frames := self._setting("max_source_positions")):
            return images(size, 1, bins, 2 * frames)[:, 0]
        if bins and (frames := self._setting("audio_length_per_tok")):
            return images(size, 1, bins, frames * self.length)[:, 0]
        keys = "input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins"
        return images(size, 1, self.length, next(filter(None, map(self._setting, keys)), 80))[:, 0]

    def _sound(self, size: int) -> torch.Tensor:
        if (bins := self._setting("num_mel_bins")) and (frames := self._setting("max_length")):
            return images(size, 1, frames, bins)[:, 0]
        wave = images(size, 1, 1, SAMPLES_PER_FRAME * self.length)[:, 0]
        return wave if self._setting("audio_channels") else wave[:, 0]

    def _needs_targets(self) -> bool:
        return not self._tasks & {"AUDIO_CLASSIFICATION", "SEQUENCE_CLASSIFICATION", "QUESTION_ANSWERING"}

    def _labels(self, batch: Batch, size: int) -> Batch:
        if self._generates and "decoder_input_ids" in batch:
            return {"labels": batch["decoder_input_ids"].roll(-1, 1)}
        classes = self._config.num_labels
        if self._tasks & {f"{kind}_CLASSIFICATION" for kind in ("SEQUENCE", "IMAGE", "AUDIO", "VIDEO")}:
            return {"labels": torch.randint(classes, (size,))} if classes > 1 else {}
        if "MULTIPLE_CHOICE" in self._tasks:
            return {"labels": torch.randint(CHOICES, (size,))}
        if "input_ids" not in batch:
            return {}
        tokens, padding = batch["input_ids"], batch["attention_mask"] == 0
        if "QUESTION_ANSWERING" in self._tasks:
            start, end = torch.randint(int(SHORTEST_ROW * self.length) + 1, (2, size)).sort(0).values
            return {"start_positions": start.clone(), "end_positions": end.clone()}
        if "TOKEN_CLASSIFICATION" in self._tasks:
            return {"labels": torch.randint_like(tokens, classes).masked_fill(padding, IGNORED)}
        if "MASKED_LM" in self._tasks:
            unmasked = torch.rand(tokens.shape) > MASKED_SHARE
            unmasked[:, 0] = False  # a loss over no token is NaN
            return {"labels": self.tokens(*tokens.shape).masked_fill(unmasked | padding, IGNORED)}
        return {"labels": tokens.masked_fill(padding, IGNORED)} if self._generates else {}

    def _special(self, key: str) -> int | None:
        value = getattr(self._text, key, None)
        token = value[0] if isinstance(value, list) else value
        return token if token is not None and 0 <= token < self._text.vocab_size else None

    def _setting(self, key: str) -> Any:
        return next((value for part in parts(self._config) if (value := getattr(part, key, None))), None)


def _codebooks(model: Any) -> int:
    """Zero unless it has several tables of embeddings, one for each stream of tokens."""
    try:
        embeddings = model.get_input_embeddings()
    except (NotImplementedError, AttributeError):
        return 0
    return len(embeddings) if isinstance(embeddings, torch.nn.ModuleList) else 0

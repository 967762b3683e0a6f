"""torchaudio's models, with dropout and layer drop off wherever an argument controls them."""

from typing import Any

import torch
from torchaudio import models, pipelines

from compilebench_suites.network import Network
from compilebench_suites.samples import lengths, sounds

MELS = 80
SYMBOLS = 148
NO_DROPS = ("projection_dropout", "attention_dropout", "ff_interm_dropout", "dropout", "layer_drop")


def speech_encoder(builder: str, samples: int, bundle: str = "") -> Network:
    options = {f"encoder_{name}": 0.0 for name in NO_DROPS}
    model = getattr(pipelines, bundle).get_model() if bundle else getattr(models, builder)(**options)
    return Network(model, lambda count: sounds(count, 1, samples)[:, 0])


def on_waveforms(builder: str, samples: int, channels: int = 1, **options: Any) -> Network:
    return Network(getattr(models, builder)(**options), lambda count: sounds(count, channels, samples))


def on_frames(builder: str, frames: int, **options: Any) -> Network:
    """Conformer and Emformer, which take padded features and their lengths."""
    width, ahead = options["input_dim"], options.get("right_context_length", 0)
    return Network(
        getattr(models, builder)(**options),
        lambda count: (sounds(count, width, frames + ahead).mT.contiguous(), lengths(count, frames)),
    )


def deep_speech(frames: int) -> Network:
    return Network(
        models.DeepSpeech(MELS), lambda count: sounds(count, MELS, frames).mT[:, None].contiguous()
    )


def squim(builder: str, samples: int, waveforms: int) -> Network:
    model = getattr(models, builder)()
    for module in model.modules():  # the subjective model has a wav2vec2 inside
        for name in ("dropout", "layer_drop"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return Network(model, lambda count: [sounds(count, 1, samples)[:, 0] for _ in range(waveforms)])


def tacotron(tokens: int, frames: int) -> Network:
    def draw(count: int) -> tuple[torch.Tensor, ...]:
        text = torch.randint(1, SYMBOLS, (count, tokens))
        return text, lengths(count, tokens), sounds(count, MELS, frames), lengths(count, frames)

    return Network(models.Tacotron2(decoder_dropout=0.0, attention_dropout=0.0), draw)


def wave_rnn(frames: int) -> Network:
    model = models.WaveRNN(upsample_scales=[5, 5, 8], n_classes=256, hop_length=200, n_freq=MELS)
    samples = (frames - model.kernel_size + 1) * model.hop_length
    return Network(model, lambda count: (sounds(count, 1, samples), sounds(count, MELS, frames)[:, None]))

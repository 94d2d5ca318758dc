"""Writes convolutions.csv: the distinct convolutions of real models, run on meta tensors.

It needs timm, torchvision, diffusers and transformers, and downloads nothing.
"""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import diffusers
import timm
import torch
import torchvision
import transformers
from survey_convolutions import LAYERS, Layer, joined
from torch import empty, nn
from torch.utils._python_dispatch import TorchDispatchMode

TIMM_MODELS = (
    "resnet18", "resnet50", "resnext50_32x4d", "resnest26d", "res2net50_26w_4s", "resnetblur18",
    "regnety_016", "vgg16", "inception_v3", "cspdarknet53", "repvgg_a0", "convnext_tiny",
    "inception_next_atto", "convmixer_768_32", "efficientnet_b0", "efficientnetv2_s",
    "mobilenetv2_100", "mobilenetv3_large_100", "mobilenetv4_conv_small", "mobilevit_s",
    "fastvit_t8", "eca_resnet33ts", "vit_base_patch16_224", "vit_large_patch14_clip_224",
    "swin_tiny_patch4_window7_224", "pvt_v2_b1", "maxvit_nano_rw_256",
)  # fmt: skip


class Collector(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.model = ""
        self.layers: dict[Any, Layer] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if op is torch.ops.aten.convolution.default:
            x, weight, bias, stride, padding, dilation, transposed, output_padding, groups = args
            trained = (
                i for i, t in zip("iwb", args, strict=False) if getattr(t, "requires_grad", 0)
            )
            options = stride, padding, dilation, output_padding
            layer = Layer(
                self.model,
                *x.shape[:2],
                result.shape[1],
                groups,
                int(transposed),
                int(bias is not None),
                "".join(trained) or "i",
                tuple(x.shape[2:]),
                tuple(weight.shape[2:]),
                *(tuple(each) * ((x.dim() - 2) // len(each)) for each in options),
            )
            self.layers.setdefault(layer._replace(model="", batch=0, bias=0, trained=""), layer)
        return result


def of_timm(name: str) -> None:
    model = timm.create_model(name).eval()
    model(empty(64, *model.pretrained_cfg["input_size"]))


def of_torchvision(name: str, *shape: int, **options: Any) -> None:
    torchvision.models.get_model(name, **options).eval()(empty(shape))


def of_transformers(name: str, **settings: Any) -> Any:
    config = transformers.AutoConfig.for_model(name, **settings)
    return transformers.AutoModel.from_config(config).eval()


def autoencode(model: Any, *shape: int) -> None:
    model.decoder(model.encoder(empty(shape)))


def stable_diffusion() -> None:
    diffusers.UNet2DConditionModel(cross_attention_dim=768)(
        empty(2, 4, 64, 64), 1, empty(2, 77, 768)
    )


def stable_diffusion_vae() -> None:
    diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )(empty(1, 3, 512, 512))


def score_sde() -> None:
    """It resamples with blurs of one channel."""
    diffusers.UNet2DModel(
        down_block_types=["SkipDownBlock2D"] * 3,
        up_block_types=["SkipUpBlock2D"] * 3,
        block_out_channels=[128, 128, 256],
        norm_num_groups=None,
    )(empty(4, 3, 128, 128), 1)


def stable_audio() -> None:
    model = diffusers.AutoencoderOobleck()
    model.encoder(empty(1, 2, 2048 * 64))
    model.decoder(empty(1, 64, 64))


def speech_encoder(name: str, **settings: Any) -> None:
    model = of_transformers(name, num_hidden_layers=1, **settings)
    features = model.feature_projection(model.feature_extractor(empty(8, 80000)).mT)[0]
    model.encoder(features)


def whisper(width: int, bands: int) -> None:
    model = of_transformers(
        "whisper", d_model=width, num_mel_bins=bands, encoder_layers=0, decoder_layers=0
    )
    model.encoder(empty(8, bands, 3000))


def codec(name: str) -> None:
    """On the CPU, since these models compute their padding in tensors."""
    with torch.device("cpu"):
        of_transformers(name)(torch.zeros(1, 1, 48000))


def stft(taps: int, hop: int) -> None:
    """As speech enhancers and vocoders write it and its inverse for export."""
    basis = empty(taps + 2, 1, taps)
    frames = nn.functional.conv1d(empty(2, 1, 500 * hop), basis, stride=hop)
    nn.functional.conv_transpose1d(frames, basis, stride=hop)


def decoder(axes: int, taps: int, *shape: int) -> None:
    """The upsampling layers of a U-Net, which have 2 taps, or of DCGAN, which have 4."""
    x = empty(shape, requires_grad=True)
    for _ in range(3):
        up = getattr(nn, f"ConvTranspose{axes}d")(x.shape[1], x.shape[1] // 2, taps, 2, taps // 4)
        x = up(x)
    getattr(nn, f"Conv{axes}d")(x.shape[1], 3, 1)(x)


def models() -> Iterator[tuple[str, Callable[[], object]]]:
    yield from ((name, partial(of_timm, name)) for name in TIMM_MODELS)
    yield from {
        "deeplabv3": partial(
            of_torchvision, "deeplabv3_resnet50", 4, 3, 520, 520, weights_backbone=None
        ),
        "r3d_18": partial(of_torchvision, "r3d_18", 4, 3, 16, 112, 112),
        "r2plus1d_18": partial(of_torchvision, "r2plus1d_18", 4, 3, 16, 112, 112),
        "gaussian_blur": lambda: torchvision.transforms.functional.gaussian_blur(
            empty(16, 3, 224, 224), 23, 2.0
        ),
        "sd_unet": stable_diffusion,
        "sd_vae": stable_diffusion_vae,
        "tiny_vae": lambda: autoencode(diffusers.AutoencoderTiny(), 1, 3, 512, 512),
        "wan_vae": lambda: diffusers.AutoencoderKLWan().decode(empty(1, 16, 2, 32, 32)),
        "score_sde": score_sde,
        "stable_audio": stable_audio,
        "wav2vec2": partial(speech_encoder, "wav2vec2"),
        "conformer": partial(speech_encoder, "wav2vec2-conformer", position_embeddings_type=None),
        "whisper_tiny": partial(whisper, 384, 80),
        "whisper_large": partial(whisper, 1280, 128),
        "encodec": partial(codec, "encodec"),
        "mimi": partial(codec, "mimi"),
        "dac": lambda: autoencode(of_transformers("dac"), 1, 1, 512 * 128),
        "hifigan": lambda: transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig())(
            empty(2, 400, 80)
        ),
        "vits": lambda: of_transformers("vits").decoder(empty(2, 192, 400)),
        "mamba": lambda: nn.Conv1d(1536, 1536, 4, padding=3, groups=1536)(
            empty(4, 1536, 2048, requires_grad=True)
        ),
        "stft_512": partial(stft, 512, 128),
        "stft_1024": partial(stft, 1024, 256),
        "stft_16": partial(stft, 16, 4),
        "unet_2d": partial(decoder, 2, 2, 8, 512, 32, 32),
        "unet_3d": partial(decoder, 3, 2, 2, 256, 8, 8, 8),
        "dcgan": partial(decoder, 2, 4, 64, 512, 4, 4),
    }.items()


def main() -> None:
    with torch.device("meta"), Collector() as seen:
        for seen.model, run in models():
            run()
            print(f"{len(seen.layers):>5} layers after {seen.model}", flush=True)
    with LAYERS.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Layer._fields)
        for layer in seen.layers.values():
            writer.writerow(joined(x) if isinstance(x, tuple) else x for x in layer)


if __name__ == "__main__":
    main()

"""Registers Wootz's attention and experts with Hugging Face transformers."""

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface
from transformers.pytorch_utils import Conv1D

from wootz._torch.hugging_face import attention, batching, experts, masks, support
from wootz._torch.quantized import saving

WootzConv1D = Conv1D  # Models pickled after the first release's `accelerate` refer to it.


def register() -> None:
    AttentionInterface.register("wootz", attention.attention)
    AttentionInterface.register("paged|wootz", attention.paged_attention)
    AttentionMaskInterface.register("wootz", masks.make_mask)
    ExpertsInterface.register("wootz", experts.experts)
    support.check_models_as_they_load()
    batching.adapt()
    saving.wrap_save_pretrained()

"""Which device and precision a run uses."""

import os
import re

import torch

from deepcross.errors import InputError


def find_device(name: str) -> torch.device:
    if not (parts := re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", name)):
        raise InputError(f"The device must be cpu, cuda or cuda:N, not {name!r}.")
    index = parts[1] or os.environ.get("LOCAL_RANK", "0")  # torchrun's workers each take their own GPU.
    if name != "cpu" and int(index) >= torch.cuda.device_count():  # torch's own index wraps at 128.
        raise InputError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    return torch.device(name if name == "cpu" else f"cuda:{index}")


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())

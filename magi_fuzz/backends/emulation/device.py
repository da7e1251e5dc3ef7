"""Describe an H100 to the compilers, and keep them away from any real GPU."""

import os
from types import SimpleNamespace
from typing import NoReturn

import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.runtime import triton_helpers
from torch.utils import _triton
from triton.backends.compiler import GPUTarget

from .errors import EmulationLimit, replace

TARGET = GPUTarget("cuda", 90, 32)
H100 = SimpleNamespace(
    name="NVIDIA H100",
    gcnArchName="NVIDIA H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    warp_size=32,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    shared_memory_per_block_optin=232448,
)


def pretend_h100() -> None:
    # The variable comes too late if the driver has been asked already; the patches cover that case.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    replace(torch.cuda, "is_available", lambda: False)
    replace(torch.cuda, "_lazy_init", _refuse_real_device)

    replace(torch.cuda, "current_device", lambda: 0)
    replace(torch.cuda, "get_device_properties", lambda device=None: H100)
    for interface in (CudaInterface, CudaInterface.Worker):
        replace(interface, "get_device_properties", staticmethod(lambda device=None: H100))
    replace(CudaInterface, "is_available", staticmethod(lambda: True))
    replace(CudaInterface, "is_bf16_supported", staticmethod(lambda including_emulation=False: True))
    _triton.has_triton.cache_clear()

    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: TARGET))
    replace(triton_helpers, "set_driver_to_gpu", lambda: None)
    replace(triton_helpers, "set_driver_to_cpu", lambda: None)


def _refuse_real_device() -> NoReturn:
    raise EmulationLimit("this needs a real CUDA device")

"""Small models with the masks that published ones have."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AdditiveMask(nn.Module):
    """As in BERT, with a causal mask on top if asked."""

    def __init__(self, fill: float | None, causal: bool = False, fused: bool = False) -> None:
        super().__init__()
        self.fill, self.causal, self.fused = fill, causal, fused
        self.qkv, self.out, self.norm = nn.Linear(8, 24), nn.Linear(8, 8), nn.LayerNorm(8)
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        fill = self.fill or torch.finfo(x.dtype).min
        mask = (1.0 - keep[:, None, None, :]) * fill
        if self.causal:
            mask = mask + (1.0 - torch.ones(5, 5, dtype=x.dtype).tril()) * fill
        q, k, v = (part.view(2, 5, 2, 4).transpose(1, 2) for part in self.qkv(x).chunk(3, dim=-1))
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v, mask)
        else:
            mixed = (q @ k.transpose(-2, -1) * torch.tensor(0.5) + mask).softmax(-1) @ v
        x = self.norm(x + self.out(mixed.transpose(1, 2).reshape(2, 5, 8)))
        return x + self.mlp(x)


class TorchEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        pooled = (self.layer(x, src_key_padding_mask=keep == 0) * keep[..., None]).sum(1)
        return (pooled / keep.sum(1, keepdim=True)).log_softmax(-1)


class MaskedCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.head = nn.BatchNorm2d(4).eval(), nn.Linear(4, 3)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        x = self.norm(self.first(x * keep)).relu()
        x = x + self.second(x) + (1.0 - keep) * torch.finfo(x.dtype).min
        return self.head(F.max_pool2d(x, 2).relu().mean((2, 3)))


def masked_models() -> dict[str, tuple[nn.Module, tuple[Tensor, Tensor]]]:
    torch.manual_seed(0)
    tokens = torch.randn(2, 5, 8), torch.tensor([[1.0, 1, 1, 1, 0], [1, 1, 0, 0, 0]])
    image = torch.randn(2, 2, 6, 6), (torch.rand(2, 1, 6, 6) > 0.3).float()
    return {
        "additive mask": (AdditiveMask(None), tokens),
        "mask of -10000": (AdditiveMask(-10000.0), tokens),
        "two masks": (AdditiveMask(None, causal=True), tokens),
        "fused attention": (AdditiveMask(None, fused=True), tokens),
        "float16": (AdditiveMask(None).half(), tuple(each.half() for each in tokens)),
        "nn.TransformerEncoderLayer": (TorchEncoder(), tokens),
        "CNN": (MaskedCNN(), image),
    }

"""HI-concept's equations as an ordinary eager PyTorch loop: the peer in speed.py."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Bottleneck(nn.Module):
    def __init__(self, values: torch.Tensor, count: int, hidden_width: int) -> None:
        super().__init__()
        self.mean, self.deviation = values.mean(0), (values - values.mean(0)).std()
        self.directions = nn.Parameter(torch.randn(count, values.shape[1], device=values.device))
        self.decoder = nn.Sequential(
            nn.Linear(count, hidden_width), nn.ReLU(), nn.Linear(hidden_width, values.shape[1])
        ).to(values.device)

    def similarities(self, values: torch.Tensor) -> torch.Tensor:
        return functional.normalize(values - self.mean) @ functional.normalize(self.directions).T

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        shares = codes / codes.sum(-1, keepdim=True).clamp_min(1e-9)
        return self.decoder(shares) * self.deviation + self.mean


def linear(weight: np.ndarray, bias: np.ndarray, device: str) -> nn.Linear:
    head = nn.Linear(*weight.shape)
    head.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    return head.requires_grad_(False).to(device)


def fit(values: torch.Tensor, head: nn.Linear, epochs: int, count: int = 10) -> Bottleneck:
    """Appendix B: Adam 3e-4, batch 128, width 500, random removal, the causal loss from halfway."""
    model, targets = Bottleneck(values, count, 500), head(values).softmax(-1)
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for epoch in range(epochs):
        causal = epoch >= epochs // 2
        model.decoder.requires_grad_(not causal)
        for rows in torch.randperm(len(values))[: len(values) // 128 * 128].view(-1, 128):
            batch = values[rows]
            similarities = model.similarities(batch)
            codes = similarities * (similarities > 0.1)
            decoded = model.decode(codes)
            logits, units = head(decoded), functional.normalize(model.directions)
            loss = functional.cross_entropy(logits, targets[rows])
            loss += functional.mse_loss(decoded, batch) / model.deviation**2
            loss -= 0.1 * similarities.topk(32, dim=0).values.mean()
            loss += 0.5 * ((units @ units.T).sum() - count) / (count * (count - 1))
            if causal:
                keep = torch.rand_like(codes) >= 0.2
                keep[:, -1] = True
                removed = head(model.decode(codes * keep)).softmax(-1)
                loss -= (removed - logits.softmax(-1)).abs().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    loss.item()  # Waits for a GPU.
    return model


@torch.no_grad()
def impact(model: Bottleneck, head: nn.Linear, values: torch.Tensor) -> tuple[float, float]:
    """CACE and ΔAcc, with one pass for each concept."""
    similarities, reference = model.similarities(values), head(values).argmax(-1)
    codes = similarities * (similarities > 0.1)
    intact = head(model.decode(codes)).softmax(-1)
    recovered = (intact.argmax(-1) == reference).float().mean()
    cace, delta = [], []
    for i in range(codes.shape[1]):
        masked = codes.clone()
        masked[:, i] = 0
        removed = head(model.decode(masked)).softmax(-1)
        cace.append((removed - intact).abs().mean().item())
        delta.append(abs((removed.argmax(-1) == reference).float().mean() - recovered).item())
    return float(np.mean(cace)), float(np.mean(delta))

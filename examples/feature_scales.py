"""Learns one scale for each feature by gradient descent on 4R²/D². Noise is switched off."""

import torch
from sklearn.datasets import make_moons

import vcfast

torch.manual_seed(0)
moons, labels = make_moons(300, noise=0.1, random_state=0)
x = torch.cat([torch.tensor(moons / moons.std(0)), torch.randn(300, 6)], dim=1)

scales = torch.full((8,), 0.5, requires_grad=True)
optimizer = torch.optim.Adam([scales], lr=0.03)
for step in range(101):
    ratio = vcfast.radius_margin(x * scales, labels, kernel=vcfast.Gaussian(1), ridge=0.1).ratio
    optimizer.zero_grad()
    ratio.log().backward()
    optimizer.step()
    if step % 25 == 0:
        print(f"step {step:3}: ratio {ratio.item():6.1f}")

signal, noise = scales.detach().abs().split([2, 6])
print("scales of the two real features:", signal.numpy().round(2))
print("scales of the six noise features:", noise.numpy().round(2))

"""Learns an embedding for each pixel. Every step takes the loss of all 65,536 in its batch."""

import torch
from torch import nn

import vcfast


def images_and_masks(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns noisy patches of four textures: stripes in two directions, checks, and nothing."""
    masks = torch.randint(4, (count, 4, 4)).repeat_interleave(16, 1).repeat_interleave(16, 2)
    across = (torch.arange(64) % 2 * 2.0 - 1).expand(64, 64)
    textures = torch.stack([across, across.T, across * across.T, 0 * across])
    images = textures.gather(0, masks) + 0.7 * torch.randn(count, 64, 64)
    masks[:, :2] = 255  # as where a data set leaves pixels unlabelled
    return images[:, None], masks


torch.manual_seed(0)
network = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 3, padding=1))
optimizer, vc_loss = torch.optim.Adam(network.parameters(), 0.01), vcfast.VCLoss(ignore_index=255)

for step in range(61):
    images, masks = images_and_masks(16)
    embeddings = network(images).movedim(1, -1)  # [batch, height, width, channels]
    loss = vc_loss(embeddings, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        closest = vc_loss.distances(embeddings, masks).closest
        print(f"step {step:2}: loss {loss.item():.2f}, D² of the closest pair {closest:.2f}")

with torch.no_grad():  # give each pixel of new images the class with the nearest mean
    units = nn.functional.normalize(embeddings, dim=-1)
    means = torch.stack([units[masks == label].mean(0) for label in range(4)])
    images, masks = images_and_masks(16)
    predicted = (network(images).movedim(1, -1) @ means.T).argmax(-1)
accuracy = (predicted == masks)[masks != 255].float().mean()
print(f"{accuracy:.0%} of new pixels are right")

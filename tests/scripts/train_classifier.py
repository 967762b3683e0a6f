"""An ordinary training script, which compiles nothing itself. Inductor compiles its model soundly."""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(2 * width, width)
        )

    def forward(self, x, mask):
        query, key, value = self.qkv(self.norm(x)).unsqueeze(1).chunk(3, -1)
        x = x + F.scaled_dot_product_attention(query, key, value, mask[:, None, None]).squeeze(1)
        return x + self.mlp(x)


class Classifier(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        self.embed, self.head = nn.Embedding(100, width, padding_idx=0), nn.Linear(width, 3)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))

    def forward(self, ids):
        mask, x = ids != 0, self.embed(ids)
        for block in self.blocks:
            x = block(x, mask)
        return self.head((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def collate(rows):
    return nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.stack([row[0] % 3 for row in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=1000)
    args = parser.parse_args()

    rows = [torch.randint(1, 100, (int(length),)) for length in torch.randint(5, 30, (600,))]
    loader = DataLoader(rows, 12, shuffle=True, collate_fn=collate, num_workers=1)
    model = Classifier(args.width, args.layers)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(args.epochs):
        for ids, labels in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(ids), labels, label_smoothing=0.1)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        print(epoch, loss.item())
        torch.save(model.state_dict(), "checkpoint.pt")

"""Train a small network in TensorFlow, convert it, and fine-tune it in PyTorch.

python examples/demo.py [--folder build/demo]
"""

import argparse
import shutil
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from segmentation import TensorFlowRun
from synthetic_images import make_batch

import tf2torch.cli

EXAMPLES = Path(__file__).resolve().parent
KEPT = ("net.py", "net_weights.py")
STEPS = 60


def torch_batch(seed: int, count: int = 8) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = make_batch(seed, count)
    return torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels).long()


def convert(checkpoint: str, folder: Path, *flags: str) -> None:
    arguments = ["convert", checkpoint, "-o", str(folder / "net.py"), "--force", *flags]
    print(f"$ tf2torch {' '.join(arguments)}")
    if status := tf2torch.cli.main(arguments):
        sys.exit(status)


def accuracy(model: torch.nn.Module) -> float:
    images, labels = torch_batch(seed=1_000_000, count=64)
    with torch.no_grad():
        return (model.eval()(images).argmax(1) == labels).float().mean().item()


def fine_tune(folder: Path) -> tuple[float, float]:
    """An ordinary PyTorch loop. Gives the accuracy on unseen images before and after."""
    sys.path.insert(0, str(folder))
    from net import Net

    model = Net()
    model.load_state_dict(torch.load(folder / "net.pt"))
    before = accuracy(model)

    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    model.train()
    for seed in range(STEPS, 3 * STEPS):
        images, labels = torch_batch(seed)
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), folder / "tuned.pt")
    return before, accuracy(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("build/demo"))
    parser.add_argument(
        "--refresh", action="store_true", help="also update examples/generated"
    )
    options = parser.parse_args()

    print(f"1. Training in TensorFlow for {STEPS} steps")
    run = TensorFlowRun()
    losses = run.train(STEPS)
    print(f"   The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.\n")

    print("2. Converting the checkpoint")
    convert(run.save(options.folder / "tensorflow"), options.folder)
    for name in KEPT if options.refresh else ():
        shutil.copy(options.folder / name, EXAMPLES / "generated")

    print(f"\n3. Fine-tuning in PyTorch for {2 * STEPS} steps")
    before, after = fine_tune(options.folder)
    print(f"   Pixel accuracy on unseen images went from {before:.1%} to {after:.1%}.")
    print(f"\nRead the module in {options.folder / 'net.py'}.")


if __name__ == "__main__":
    main()

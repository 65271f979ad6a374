"""Stop a run in TensorFlow, go on in both frameworks, and plot the two losses.

python examples/resume.py [--folder build/resume] [--plot docs/resumed_loss.png]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from demo import convert, torch_batch
from matplotlib.figure import Figure
from segmentation import TensorFlowRun

FIRST_STEPS = 20


def resume_in_torch(folder: Path, steps: int) -> list[float]:
    sys.path.insert(0, str(folder))
    from net import Net
    from net_training import Trainer

    model = Net()
    model.load_state_dict(torch.load(folder / "net.pt"))
    trainer = Trainer(model)
    trainer.load_state_dict(torch.load(folder / "net_training.pt"))
    return [
        trainer.step(*torch_batch(trainer.global_step)).item() for _ in range(steps)
    ]


def plot(
    tensorflow: list[float], pytorch: list[float], gaps: np.ndarray, path: Path
) -> None:
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    resumed = range(FIRST_STEPS, len(tensorflow))
    above.semilogy(tensorflow, color="tab:orange", linewidth=3, label="TensorFlow")
    above.semilogy(
        resumed, pytorch, color="black", linewidth=0.8, label="PyTorch, resumed"
    )
    above.set_ylabel("loss")
    above.legend()
    below.semilogy(resumed, np.maximum(gaps, 1e-8), color="black", linewidth=0.8)
    below.set(xlabel="step", ylabel="relative gap")
    for axes in (above, below):
        axes.axvline(FIRST_STEPS, color="grey", linestyle=":")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("build/resume"))
    parser.add_argument("--plot", type=Path, help="default: loss.png in the folder")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    run = TensorFlowRun()
    tensorflow = run.train(FIRST_STEPS)
    convert(run.save(options.folder / "tensorflow"), options.folder, "--training")
    tensorflow += run.train(options.steps)
    pytorch = resume_in_torch(options.folder, options.steps)

    gaps = np.abs(np.divide(pytorch, tensorflow[FIRST_STEPS:]) - 1)
    path = options.plot or options.folder / "loss.png"
    plot(tensorflow, pytorch, gaps, path)
    print(
        f"\nLargest relative gap: {gaps[:5].max():.1e} in 5 steps, {gaps.max():.1e} in all."
    )
    print(f"The plot is {path}.")


if __name__ == "__main__":
    main()

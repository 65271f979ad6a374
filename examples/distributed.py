"""Go on training the example network on several processes, each with a share of the batch.

python examples/resume.py
torchrun --nproc-per-node 2 examples/distributed.py build/resume
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from synthetic_images import make_batch
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="what `convert --training` wrote")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    sys.path.insert(0, str(options.folder))
    from net import Net
    from net_training import Trainer

    model = Net()
    model.load_state_dict(torch.load(options.folder / "net.pt"))
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model).to(device)
    else:
        # SyncBatchNorm needs a GPU, so every process keeps to the saved statistics.
        device = torch.device("cpu")
        model.eval()
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, processes = dist.get_rank(), dist.get_world_size()

    trainer = Trainer(nn.parallel.DistributedDataParallel(model))
    trainer.load_state_dict(torch.load(options.folder / "net_training.pt"))
    for _ in range(options.steps):
        batch = make_batch(trainer.global_step, count=4 * processes)
        image, label = (torch.from_numpy(x[rank::processes]).to(device) for x in batch)
        loss = trainer.step(image.permute(0, 3, 1, 2), label)
        dist.all_reduce(loss)
        if rank == 0:
            print(f"step {trainer.global_step}: loss {loss / processes:.6f}")

    if rank == 0:
        torch.save(model.state_dict(), options.folder / "tuned.pt")
        torch.save(trainer.state_dict(), options.folder / "tuned_training.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

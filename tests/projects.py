"""Small models on disk, converted and ready to be edited and verified."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf
from harness import tf1, variable

import tf2torch


@dataclass
class Project:
    source: Path
    module: Path

    def copy_to(self, folder):
        shutil.copytree(self.module.parent, folder, dirs_exist_ok=True)
        return Project(self.source, folder / "net.py")

    def replace(self, old, new):
        text = self.module.read_text()
        assert old in text
        self.module.write_text(text.replace(old, new, 1))

    def after_init(self, *statements):
        """Have the constructor end with statements on `self`, or on its `layers` in order."""
        lines = [
            "import torch",
            "class Net(Net):",
            "    def __init__(self):",
            "        super().__init__()",
            "        layers = [m for m in self.modules() if not list(m.children())]",
            *(f"        {statement}" for statement in statements),
        ]
        self.module.write_text("\n".join([self.module.read_text(), *lines]))

    def verify(self, **options):
        return tf2torch.verify(self.source, self.module, **options)


def save(folder, build):
    """Save `build()`'s graph: as a checkpoint if it has variables."""
    folder.mkdir(parents=True, exist_ok=True)
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        build()
        if not tf1.global_variables():
            (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
            return folder / "model.pb"
        session.run(tf1.global_variables_initializer())
        return Path(tf1.train.Saver().save(session, str(folder / "model")) + ".meta")


def project(folder, build, **options):
    source, module = save(folder / "source", build), folder / "torch" / "net.py"
    tf2torch.convert(source, module, verify=False, **{"outputs": ["out"], **options})
    return Project(source, module)


def dense(x, name, width, **options):
    return tf.matmul(
        x, variable(name, x.shape[-1], width, **options), name=f"{name}_op"
    )


def batch_norm(x, training):
    width = x.shape[-1]
    gamma, beta = variable("gamma", width, shift=1), variable("beta", width)
    mean = variable("mean", width, trainable=False)
    variance = variable("variance", width, scale=0.1, shift=1, trainable=False)

    def train():
        return tf1.nn.fused_batch_norm(x, gamma, beta, epsilon=0.001)

    def infer():
        return tf1.nn.fused_batch_norm(
            x, gamma, beta, mean, variance, 0.001, is_training=False
        )

    y, *batch = train() if training is True else tf.cond(training, train, infer)
    for moving, value in zip((mean, variance), batch):
        update = tf1.assign_sub(moving, (moving - value) * 0.25)
        tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, update.op)
    return y


def convolutional(training=None):
    """Convolution, batch norm, strided convolution and softmax, at any size."""
    x = tf1.placeholder(tf.float32, [None, None, None, 2], name="image")
    training = training or tf1.placeholder(tf.bool, [], name="training")
    x = tf.nn.conv2d(x, variable("first", 3, 3, 2, 4), 1, "SAME", name="first_op")
    x = tf.nn.relu(batch_norm(x, training))
    x = tf.nn.conv2d(
        x, variable("second", 3, 3, 4, 3, scale=0.2), 2, "SAME", name="second_op"
    )
    tf.nn.softmax(x, name="out")

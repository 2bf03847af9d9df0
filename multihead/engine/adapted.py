"""A dense layer with a low-rank adapter."""

import numpy as np

from multihead.engine import paddle

# The thin matrices [inputs, rank] and [rank, outputs] whose product is added to a dense layer's.
Factors = tuple[paddle.Tensor, paddle.Tensor]


class Adapted(paddle.nn.Layer):
    """Stands in for a dense layer, whose matrix is then `base + scale * lora_a @ lora_b`.

    The base keeps the name `weight` among the parameters, while the attribute of that name is the whole sum.
    """

    def __init__(self, dense: paddle.nn.Linear, rank: int, scale: float, seed: int) -> None:
        super().__init__()
        inputs, outputs = dense.weight.shape
        self.__dict__["dense"] = dense  # not as a sublayer, which would give its parameters other names
        self._parameters.update(weight=dense.weight, bias=dense.bias)
        self.scale = scale
        zeros = paddle.nn.initializer.Constant(0.0)
        self.lora_a = self.create_parameter([inputs, rank], default_initializer=zeros)
        self.lora_b = self.create_parameter([rank, outputs], default_initializer=zeros)
        drawn = np.random.default_rng(seed).uniform(-1, 1, (inputs, rank)) / np.sqrt(inputs)
        self.lora_a.set_value(drawn.astype(np.float32))

    def factors(self) -> Factors:
        return self.lora_a * self.scale, self.lora_b

    @property
    def weight(self) -> paddle.Tensor:
        return self.dense.weight + paddle.matmul(*self.factors())

    def forward(self, states: paddle.Tensor) -> paddle.Tensor:
        left, right = self.factors()
        return self.dense(states) + paddle.matmul(paddle.matmul(states, left), right)

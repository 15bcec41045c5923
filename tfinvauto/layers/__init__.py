"""Layers that run in both directions on one set of weights (InvAuto Sec. 3).

Call `layer(x)` for the encoder's direction and `layer(y, inverse=True)` for the decoder's.
"""

from tfinvauto.layers.base import TiedLayer
from tfinvauto.layers.convolution import TiedConv2D
from tfinvauto.layers.coupling import CouplingBlock
from tfinvauto.layers.dense import TiedDense
from tfinvauto.layers.pointwise import InvertibleLeakyReLU, TiedBias
from tfinvauto.layers.reflection import ReflectionBlock
from tfinvauto.layers.residual import TiedResidualBlock
from tfinvauto.layers.stack import TiedStack

__all__ = [
    "CouplingBlock",
    "InvertibleLeakyReLU",
    "ReflectionBlock",
    "TiedBias",
    "TiedConv2D",
    "TiedDense",
    "TiedLayer",
    "TiedResidualBlock",
    "TiedStack",
]

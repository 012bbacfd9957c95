"""Who takes part."""

from typing import NamedTuple


class Contestant(NamedTuple):
    title: str
    framework: str  # the module
    compiles: bool = False


CONTESTANTS = {
    "cotan": Contestant("Cotan", "cotan"),
    "cotan-compile": Contestant("ct.compile", "cotan", compiles=True),
    "torch": Contestant("PyTorch", "torch"),
    "torch-compile": Contestant("torch.compile", "torch", compiles=True),
    "jax": Contestant("jax.jit", "jax", compiles=True),
    "numpy": Contestant("NumPy", "numpy"),
}
OURS = {name for name, each in CONTESTANTS.items() if each.framework == "cotan"}

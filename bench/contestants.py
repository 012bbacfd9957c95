"""Who takes part."""

from typing import NamedTuple


class Contestant(NamedTuple):
    title: str
    framework: str  # the module
    compiles: bool = False
    mode: str | None = None  # of its compiler


CONTESTANTS = {
    "cotan": Contestant("Cotan", "cotan"),
    "cotan-compile": Contestant("ct.compile", "cotan", compiles=True),
    "torch": Contestant("PyTorch", "torch"),
    "torch-compile": Contestant("torch.compile", "torch", compiles=True),
    "torch-graphs": Contestant("with CUDA graphs", "torch", True, "reduce-overhead"),
    "jax": Contestant("jax.jit", "jax", compiles=True),
    "numpy": Contestant("NumPy", "numpy"),
}
OURS = {name for name, each in CONTESTANTS.items() if each.framework == "cotan"}

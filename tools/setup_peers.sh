#!/bin/sh
# usage: setup_peers.sh FOLDER
#
# Makes an environment with PyTorch and JAX, for the benchmarks and the conformance tests.
set -eu
folder=$1
packages="expecttest huggingface_hub jax pytest safetensors tensorboard tensorboardX tqdm transformers"
rm -rf "$folder"

if command -v micromamba >/dev/null; then
    # This PyTorch needs the compiler that comes with it: torch.compile does not vectorize with
    # the system's.
    micromamba create --yes --quiet --prefix "$(realpath -m "$folder")" --channel conda-forge \
        python=3.11 pip numpy pytorch-cpu torchvision gxx
else
    echo "Installing PyTorch with pip, which takes several GB. With micromamba it is much smaller."
    "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet numpy torch torchvision
fi
# shellcheck disable=SC2086 # a word for each package
"$folder/bin/python" -m pip install --quiet $packages

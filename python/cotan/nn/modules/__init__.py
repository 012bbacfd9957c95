"""The layers, one file per family. `cotan.nn` exports them all."""

"""Tests of the devices other than the CPU. See `placing`."""

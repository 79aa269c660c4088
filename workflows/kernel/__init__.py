"""The kernel: how a run moves, as a pure function of its state and its inputs. It has no clock and no I/O."""

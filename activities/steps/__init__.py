"""One module for each type of `EffectNode`. `activities/jobs.py` calls its `perform`."""

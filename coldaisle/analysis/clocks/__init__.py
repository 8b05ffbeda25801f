"""Advice on GPU clocks, from the site's own jobs.

    profiles → predictor → advice → the scheduler tunes a random share → trials → advice

`caps` uses the same predictor for a power cap. docs/gpu-clocks.md explains the method.
"""

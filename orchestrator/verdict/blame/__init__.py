"""Finds the parts that explain the bad readings, and the trials that would tell rival explanations apart.

Each part is steadily slow, slow at times, or sound, and every reading moves the odds between these. A slow reading
counts against each part that it used, and more if it misses by about as much as the others. A clearly good reading
all but rules out a steady fault. The explanation is the likeliest set of parts: one switch is likelier than eight
nodes that miss alike, and one node than links to most of its partners. `thresholds` has every number.

A hiccup is a slow reading of sound hardware. A spell is a few minutes of them, followed by good readings.
"""

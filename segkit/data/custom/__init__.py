"""Users' own folders, as they are.

A reading of a folder has three parts, each a few keys of the config: `pairs` finds each image's labels, `values` says
which class each raw value is, and `splits` holds images out. Each part first proposes values for the keys that were
not given, or raises a `Choice` where the files allow several, and then follows the keys. `reading` runs the three.
"""

"""Users' own folders, as they are.

A reading of a folder has three parts, each a few keys of the config: `pairs` finds each image's labels, `values` says
which class each raw value is, and `splits` holds images out. Each part first proposes values for the keys that were
not given, or raises a `Choice` where the files allow several, and then follows the keys. `reading` runs the three.

The words that are used throughout:

- A *reading* is one interpretation of the folder, stated as values for the keys.
- A *picture* is any image file. A *photo* is a picture that the model could be given, as opposed to a mask.
- A *stored value* is all that a mask file says about a pixel, and a *raw value* is the part of that which is the
  label: a grey level, a palette index or a packed colour. `segkit.io.masks` turns the one into the other.
- A *naming* gives each raw value the name of its class. A *stray* is a raw value that has none.
- A *label set* is a group of masks or annotation files that could be the folder's labels.
"""

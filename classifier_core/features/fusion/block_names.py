"""The names of Fusion's blocks, which are needed without loading the kernels."""

CHANNEL_BLOCK_NAMES = ("channel_levels", "channel_texture")
BLOCK_NAMES = (
    *("texture", "grain", "structure", "shape", "layout", "position", "colour", "size"),
    *CHANNEL_BLOCK_NAMES,
)

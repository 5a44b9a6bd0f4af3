"""Image decoding, value scaling, margins and resizing."""

"""The features of the MSCS method."""
